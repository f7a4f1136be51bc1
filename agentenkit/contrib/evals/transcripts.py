"""Reads what happened in many trials with a few queries."""

import json
import uuid
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from django.db.models import Count

from agentenkit.models import Message, Run, Step, ToolCall


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict[str, Any]
    # By JSON pointer, for what the arguments leave out.
    defaults: dict[str, Any]
    # As `ToolCall.replay`. Empty if it was refused, as for wrong arguments.
    replay: str
    result: Any

    @property
    def full_arguments(self) -> dict[str, Any]:
        return {key[1:]: value for key, value in self.defaults.items() if key.count("/") == 1} | self.arguments


@dataclass
class Transcript:
    run: Run
    subagents: list[Run] = field(default_factory=list)
    # Those of the subagents too.
    calls: list[Call] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    steps: int = 0

    @property
    def answer(self) -> str:
        """All that the user would have been told: a network, or an agent between its calls, may say several things."""
        if self.run.status == Run.Status.COMPLETED and self.run.definition and self.run.definition.output_model:
            # Without escapes, so that a text is found as it is written.
            return json.dumps(json.loads(self.run.text), ensure_ascii=False)
        return "\n\n".join(self.texts)

    def offered_tools(self) -> set[str]:
        requests = Step.objects.filter(run__in=[self.run, *self.subagents]).values_list("request__tools", flat=True)
        return {name for names in requests for name in names or ()}


def load(runs: Collection[uuid.UUID]) -> dict[uuid.UUID, Transcript]:
    """By the id of the thread. A run that was deleted has none."""
    roots = Run.objects.filter(pk__in=runs).select_related("thread").defer("thread__recording", "thread__trial_setup")
    found = {run.thread_id: Transcript(run) for run in roots}
    if not found:
        return found
    for run in Run.objects.filter(thread__in=found, root__isnull=False):
        found[run.thread_id].subagents.append(run)
    thread_of = {run.pk: pk for pk, each in found.items() for run in (each.run, *each.subagents)}
    calls = ToolCall.objects.filter(run__in=thread_of).order_by("message__seq", "position")
    columns = ("thread", "name", "proposed_arguments", "defaults", "replay", "result")
    for thread, name, arguments, defaults, replay, result in calls.values_list(*columns):
        found[thread].calls.append(Call(name, arguments, defaults or {}, replay, result))
    said = Message.objects.filter(run__in=runs, role=Message.Role.ASSISTANT).exclude(text="").order_by("seq")
    for thread, text in said.values_list("thread", "text"):
        found[thread].texts.append(text)
    steps = Step.objects.filter(run__in=thread_of, status=Step.Status.DONE).exclude(model="")
    for run_id, count in steps.values_list("run").annotate(Count("pk")):
        found[thread_of[run_id]].steps += count
    return found
