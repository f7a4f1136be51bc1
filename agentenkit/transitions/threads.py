"""Changes to a thread's messages and state."""

from collections.abc import Mapping
from typing import Any

from agentenkit import signals
from agentenkit.models import Event, Message, Run
from agentenkit.parts import Text
from agentenkit.transitions import deliveries
from agentenkit.transitions.change import Change
from agentenkit.utils.values import changed_keys, same

TITLE_CHARS = 60


def append(change: Change, message: Message, **data: Any) -> Message:
    message.thread, message.seq = change.thread, change.next_seq
    change.add(message)
    change.record(Event.Type.MESSAGE_APPENDED, message=message, **data)
    change.signal(signals.message_added, message=message)
    deliveries.add_message(change, message)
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


def rename(change: Change, title: str) -> None:
    """A title that a person chose, which an edit of the first message keeps."""
    change.update(change.thread, title=title)
    change.record(Event.Type.THREAD_UPDATED, renamed=True)


def set_state(change: Change, state: dict[str, Any], *, by_person: bool = False) -> None:
    """An edit or a new answer keeps the fields that were written `by_person`."""
    thread = change.thread
    if not same(state, thread.state):
        shared = thread.shared_state
        change.update(thread, state=state)
        if changed := sorted(changed_keys(shared, thread.shared_state)):
            change.record(Event.Type.SHARED_STATE, **dict[str, Any]({"written": changed} if by_person else {}))
        else:
            change.record(Event.Type.THREAD_UPDATED)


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
