"""A step's beginning and end, with what it used."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from django.db import connection, transaction
from django.utils import timezone

from agentenkit.models import Event, Message, Run, Step
from agentenkit.parts import Reasoning, Text
from agentenkit.transitions import budgets, threads
from agentenkit.transitions.change import Change

BYTES_PER_TOKEN = 4

# The status is the fence: whoever takes a run over ends its step. The offsets make a repeat harmless.
SAVE_DRAFTS = """
WITH addition (step, reasoning_at, reasoning, text_at, text) AS (VALUES {rows})
UPDATE agentenkit_step SET
    draft_reasoning = substr(draft_reasoning, 1, reasoning_at) || reasoning,
    draft_text = substr(draft_text, 1, text_at) || text
FROM addition
WHERE id = step AND status = 'running' AND length(draft_reasoning) >= reasoning_at AND length(draft_text) >= text_at
"""


@dataclass(frozen=True)
class DraftUpdate:
    """What a step has streamed since its draft was last saved."""

    id: uuid.UUID
    reasoning_at: int
    reasoning: str
    text_at: int
    text: str


@dataclass(frozen=True)
class StepUsage:
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    cost_micros: int | None = 0
    estimated: bool = False


def tokens_in(size: int) -> int:
    return -(-size // BYTES_PER_TOKEN)


def estimate(step: Step, output: str) -> StepUsage:
    """From the input's estimate, which a step holds from its beginning, and the text that came back."""
    tokens = tokens_in(len(output.encode(errors="replace")))
    cost = None if step.cost_micros is None else step.cost_micros + round(tokens * step.output_price)
    return StepUsage(input_tokens=step.input_tokens, output_tokens=tokens, cost_micros=cost, estimated=True)


def begin(change: Change, step: Step, *, streams: bool = False) -> None:
    step.seq = change.next_seq
    change.add(step)
    if streams:
        parent = step.run.parent_call_id
        draft = {"run": str(step.run_id), "agent": step.agent, "parent": str(parent or ""), "seq": step.seq}
        change.update(change.thread, live=change.thread.live | {str(step.pk): draft})
    change.record(Event.Type.STEP_STARTED, run=step.run, **_facts(step))


def end(
    change: Change, step: Step, status: Step.Status, spent: StepUsage, message: Message | None = None, **fields: Any
) -> None:
    """With a `message`, which takes the step's id, the draft becomes part of the conversation."""
    thread, key = change.thread, str(step.pk)
    streamed = key in thread.live
    rewritten = fields.pop("rewritten", False)
    change.update(
        step, status=status, ended_at=timezone.now(), draft_reasoning="", draft_text="", **vars(spent), **fields
    )
    budgets.settle(change, step.reservation, spent.input_tokens + spent.output_tokens, spent.cost_micros)
    change.update(
        thread,
        live={other: draft for other, draft in thread.live.items() if other != key},
        input_tokens=thread.input_tokens + spent.input_tokens,
        cached_tokens=thread.cached_tokens + spent.cached_tokens,
        output_tokens=thread.output_tokens + spent.output_tokens,
        cost_micros=thread.cost_micros + (spent.cost_micros or 0),
        unpriced=thread.unpriced or spent.cost_micros is None,
    )
    if message:
        message.id, message.run, message.agent = step.pk, step.run, step.agent
        message.parent_call_id = step.run.parent_call_id
        threads.append(change, message, streamed=streamed, rewritten=rewritten)
    else:
        change.record(Event.Type.STEP_FINISHED, run=step.run, status=str(status), **_facts(step))


def record_decision(change: Change, step: Step, decision: str) -> None:
    """A routing step that code made, and so begins and ends at once."""
    step.status, step.decision, step.cost_micros, step.ended_at = Step.Status.DONE, decision, 0, timezone.now()
    begin(change, step)
    change.record(Event.Type.STEP_FINISHED, run=step.run, status=str(step.status), **_facts(step))


def stop(change: Change, step: Step, reasoning: str, text: str, spent: StepUsage | None = None) -> None:
    """Keep what was shown."""
    shown = [part for part in (Reasoning(reasoning), Text(text)) if part.text]
    message = Message.of(shown, role=Message.Role.ASSISTANT, ending=Message.Ending.STOPPED) if shown else None
    end(change, step, Step.Status.STOPPED, spent or estimate(step, reasoning + text), message)


def close_open(change: Change, run: Run, *, stopped: bool = False) -> None:
    """End the step that a run's worker left, from its saved draft."""
    for step in Step.objects.filter(run=run, status=Step.Status.RUNNING):
        step.run = run
        if stopped:
            stop(change, step, step.draft_reasoning, step.draft_text)
        else:
            end(change, step, Step.Status.ABANDONED, estimate(step, step.draft_reasoning + step.draft_text))


def save_drafts(additions: Iterable[DraftUpdate]) -> None:
    """For all of a process's streams, in one statement."""
    key = Step._meta.pk.get_db_prep_value
    rows = [
        (key(each.id, connection), each.reasoning_at, each.reasoning, each.text_at, each.text) for each in additions
    ]
    if rows:
        with transaction.atomic(), connection.cursor() as cursor:
            if connection.vendor == "postgresql":
                # A draft is worth no wait for the disk, and no lock that a frozen process could keep.
                cursor.execute(
                    "SELECT set_config('synchronous_commit', 'off', true),"
                    " set_config('idle_in_transaction_session_timeout', '3s', true),"
                    " set_config('lock_timeout', '1s', true)"
                )
            marks = ", ".join(["(%s, %s, %s, %s, %s)"] * len(rows))
            cursor.execute(SAVE_DRAFTS.format(rows=marks), [value for row in rows for value in row])


def _facts(step: Step) -> dict[str, Any]:
    facts = {"step": str(step.pk), "kind": str(step.kind), "agent": step.agent, "attempt": step.attempt}
    return facts | ({"decision": step.decision} if step.decision else {})
