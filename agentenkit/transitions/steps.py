"""Starts and ends steps, and records their usage."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from django.db import connection, transaction
from django.utils import timezone

from agentenkit.models import Event, Message, Run, Step
from agentenkit.parts import Part, Reasoning, Text
from agentenkit.transitions import budgets, sources, threads
from agentenkit.transitions.change import Change

BYTES_PER_TOKEN = 4

# The status check keeps out a worker that lost the run, since a takeover ends the step. Offsets make it idempotent.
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
    """Estimate usage from the input estimate stored when the step began, and from the text received."""
    tokens = tokens_in(len(output.encode(errors="replace")))
    cost = None if step.cost_micros is None else step.cost_micros + round(tokens * step.output_price)
    return StepUsage(input_tokens=step.input_tokens, output_tokens=tokens, cost_micros=cost, estimated=True)


def begin(change: Change, step: Step, *, streams: bool = False) -> None:
    step.seq = change.next_seq
    change.add(step)
    if streams:
        parent = step.run.parent_call_id
        draft = {"run": str(step.run_id), "agent": step.agent, "parent": str(parent or ""), "seq": step.seq}
        if step.attempt > 1:
            draft["attempt"] = step.attempt
        change.update(change.thread, live=change.thread.live | {str(step.pk): draft})
    change.record(Event.Type.STEP_STARTED, run=step.run, **_event_data(step))


def end(
    change: Change, step: Step, status: Step.Status, usage: StepUsage, message: Message | None = None, **fields: Any
) -> None:
    """If `message` is given, it replaces the streamed draft and takes the step's id."""
    thread, key = change.thread, str(step.pk)
    streamed = key in thread.live
    rewritten = fields.pop("rewritten", False)
    fields |= vars(usage)
    change.update(step, status=status, ended_at=timezone.now(), draft_reasoning="", draft_text="", **fields)
    budgets.settle(change, step.reservation, usage.input_tokens + usage.output_tokens, usage.cost_micros)
    change.update(
        thread,
        live={other: draft for other, draft in thread.live.items() if other != key},
        input_tokens=thread.input_tokens + usage.input_tokens,
        cached_tokens=thread.cached_tokens + usage.cached_tokens,
        output_tokens=thread.output_tokens + usage.output_tokens,
        cost_micros=thread.cost_micros + (usage.cost_micros or 0),
        unpriced=thread.unpriced or usage.cost_micros is None,
    )
    if message:
        message.id, message.run, message.agent = step.pk, step.run, step.agent
        message.parent_call_id = step.run.parent_call_id
        threads.append(change, message, streamed=streamed, rewritten=rewritten)
    else:
        change.record(Event.Type.STEP_FINISHED, run=step.run, status=str(status), **_event_data(step))


def record_decision(change: Change, step: Step, decision: str) -> None:
    """Store a routing decision made by code, as a step that starts and ends in one transition."""
    step.status, step.decision, step.cost_micros, step.ended_at = Step.Status.DONE, decision, 0, timezone.now()
    begin(change, step)
    change.record(Event.Type.STEP_FINISHED, run=step.run, status=str(step.status), **_event_data(step))


def stop(change: Change, step: Step, reasoning: str, text: str, usage: StepUsage | None = None, **fields: Any) -> None:
    """End a stopped step, and keep the text that was already streamed as a message."""
    shown: list[Part] = [part for part in (Reasoning(reasoning), Text(text)) if part.text]
    shown += sources.cited(change.thread, step.run.parent_call_id, text)
    message = Message.of(shown, role=Message.Role.ASSISTANT, ending=Message.Ending.STOPPED, **fields) if shown else None
    end(change, step, Step.Status.STOPPED, usage or estimate(step, reasoning + text), message)


def end_running(change: Change, run: Run, *, stopped: bool = False) -> None:
    """End any step that a run's worker left running, using its saved draft."""
    for step in Step.objects.filter(run=run, status=Step.Status.RUNNING):
        step.run = run
        if stopped:
            stop(change, step, step.draft_reasoning, step.draft_text)
        else:
            end(change, step, Step.Status.ABANDONED, estimate(step, step.draft_reasoning + step.draft_text))


def save_drafts(updates: Iterable[DraftUpdate]) -> None:
    """Save the drafts of all of a process's streams in one statement."""
    key = Step._meta.pk.get_db_prep_value
    rows = [(key(each.id, connection), each.reasoning_at, each.reasoning, each.text_at, each.text) for each in updates]
    if rows:
        with transaction.atomic(), connection.cursor() as cursor:
            if connection.vendor == "postgresql":
                # Drafts are expendable, so do not wait for the disk, and do not let a frozen process keep locks.
                cursor.execute(
                    "SELECT set_config('synchronous_commit', 'off', true),"
                    " set_config('idle_in_transaction_session_timeout', '3s', true),"
                    " set_config('lock_timeout', '1s', true)"
                )
            marks = ", ".join(["(%s, %s, %s, %s, %s)"] * len(rows))
            cursor.execute(SAVE_DRAFTS.format(rows=marks), [value for row in rows for value in row])


def _event_data(step: Step) -> dict[str, Any]:
    data = {"step": str(step.pk), "kind": str(step.kind), "agent": step.agent, "attempt": step.attempt}
    return data | ({"decision": step.decision} if step.decision else {})
