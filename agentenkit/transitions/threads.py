"""Changes to a thread's messages and state."""

from collections.abc import Mapping
from typing import Any

from agentenkit import signals
from agentenkit.models import Event, Message, Run, ToolCall
from agentenkit.parts import Effect, Text
from agentenkit.transitions.change import Change
from agentenkit.utils.values import dumps, same

TITLE_CHARS = 60


def append(change: Change, message: Message, **data: Any) -> Message:
    message.thread, message.seq = change.thread, change.next_seq
    change.add(message)
    change.record(Event.Type.MESSAGE_APPENDED, message=message, **data)
    change.signal(signals.message_added, message=message)
    return message


def append_note(change: Change, run: Run, text: str) -> Message:
    note = Message.of([Text(text)], role=Message.Role.SYSTEM, run=run, parent_call_id=run.parent_call_id)
    return append(change, note)


def title_from(text: str) -> str:
    words = " ".join(text[: TITLE_CHARS * 10].split())
    return words if len(words) <= TITLE_CHARS else words[:TITLE_CHARS].rsplit(" ", 1)[0] + "…"


def update(change: Change, **fields: Any) -> None:
    change.update(change.thread, **fields)
    change.record(Event.Type.THREAD_UPDATED)


def set_state(change: Change, state: dict[str, Any]) -> None:
    thread = change.thread
    if not same(state, thread.state):
        shared = thread.shared_state
        change.update(thread, state=state)
        change.record(Event.Type.THREAD_UPDATED if same(thread.shared_state, shared) else Event.Type.SHARED_STATE)


def replace_state(change: Change, run: Run, state: dict[str, Any]) -> None:
    """A subagent has a state of its own. Any other run uses its thread's."""
    if run.root_id:
        change.update(run, state=state)
        change.record(Event.Type.THREAD_UPDATED)
    else:
        set_state(change, state)


def write_state(change: Change, run: Run, fields: Mapping[str, Any]) -> None:
    """Write only these fields, so that a late writer does not undo another's changes."""
    if fields:
        stored = Run.objects.values_list("state", flat=True).get(pk=run.pk) if run.root_id else change.thread.state
        replace_state(change, run, stored | dict(fields))


def emit(change: Change, name: str, value: Any, run: Run | None = None) -> None:
    change.record(Event.Type.CUSTOM, run=run, name=name, value=value)


def rewind(change: Change, seq: int, state: dict[str, Any]) -> None:
    """Remove the messages from `seq` on from the conversation, and add a note of the tool calls that already ran."""
    thread = change.thread
    removed = Message.objects.filter(thread=thread, seq__gte=seq, superseded=False)
    ran = ToolCall.objects.filter(message__in=removed, attempt__gt=0).exclude(reason=ToolCall.Reason.SUBAGENT)
    effects = [part for note in removed.filter(role=Message.Role.SYSTEM) for part in note.content]
    effects += [effect for call in ran.order_by("message__seq", "position") if (effect := _effect(call))]
    removed.update(superseded=True)
    if thread.summary_seq >= seq:
        change.update(thread, summary="", summary_seq=0)
    set_state(change, state)
    change.record(Event.Type.HISTORY_CHANGED)
    if with_effect := [effect for effect in effects if isinstance(effect, Effect)]:
        append(change, Message.of(with_effect, role=Message.Role.SYSTEM))


def _effect(call: ToolCall) -> Effect | None:
    # A tool that started a wait has run. One that failed or was stopped may have had an effect, unless it was atomic.
    certain = call.status == ToolCall.Status.DONE or call.reason in (ToolCall.Reason.EVENT, ToolCall.Reason.QUESTION)
    if certain or call.guarantee != "atomic":
        return Effect(str(call.pk), call.name, dumps(call.arguments), certain)
    return None
