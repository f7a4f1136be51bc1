"""A run's way into the queue, and back into it."""

from datetime import datetime
from typing import Any

from django.db.models import Min
from django.utils import timezone
from django.utils.translation import gettext as _

from agentenkit import signals
from agentenkit.errors import Refused
from agentenkit.models import Event, Message, Run, ToolCall
from agentenkit.models.fields import database_time
from agentenkit.parts import Text
from agentenkit.transitions import threads
from agentenkit.transitions.change import Change

# How long a queued run's wake-up may take before a sweeper thinks it lost.
WAKE_SECONDS = 3


def refuse_if_busy(change: Change) -> None:
    if change.thread.run and change.thread.run.active:
        raise Refused(_("The assistant is still working on the last message."), reason="active_run")


def queue(change: Change, run: Run, message: Message | None = None) -> Run:
    """Store a new run, after the message that asks for it."""
    for name, value in _begin(change, run, message).items():
        setattr(run, name, value)
    change.add(run)
    _announce(change, run)
    return run


def schedule(change: Change, run: Run, prompt: str, state: dict[str, Any], at: datetime) -> Run:
    run.scheduled = {"prompt": prompt, "state": state}
    run.next_wake_at = database_time(at.timestamp() - timezone.now().timestamp())
    change.add(run)
    change.record(Event.Type.THREAD_UPDATED)
    return run


def activate(change: Change, run: Run) -> None:
    """A scheduled run is due. It waits its turn if the thread is busy."""
    if change.thread.run and change.thread.run.active:
        change.update(run, next_wake_at=database_time(WAKE_SECONDS))
        return
    assert run.scheduled is not None
    threads.write_state(change, run, run.scheduled["state"])
    message = Message.of([Text(run.scheduled["prompt"])], role=Message.Role.USER, sender_id=run.user_id)
    change.update(run, scheduled=None, **_begin(change, run, message))
    _announce(change, run)


def _begin(change: Change, run: Run, message: Message | None) -> dict[str, Any]:
    fields: dict[str, Any] = {"next_wake_at": database_time(WAKE_SECONDS)}
    if not run.root_id:
        change.update(change.thread, run=run)
    if not run.turn_seq:
        fields |= {"turn_seq": change.next_seq, "state": run.state if run.root_id else change.thread.state}
    if message:
        message.run, message.parent_call_id = run, run.parent_call_id
        threads.append(change, message)
    return fields | {"seq": change.next_seq}


def set_status(change: Change, run: Run, status: Run.Status, **fields: Any) -> None:
    change.update(run, status=status.value, **fields)
    _announce(change, run)


def _announce(change: Change, run: Run) -> None:
    facts = {"state": str(run.status), "agent": run.agent}
    facts |= {name: at.isoformat() for name, at in [("startedAt", run.started_at), ("endedAt", run.ended_at)] if at}
    if run.error_code:
        facts |= {"error": run.error, "errorCode": run.error_code}
    if run.parent_call_id:
        facts["parentToolCallId"] = str(run.parent_call_id)
    change.record(Event.Type.STATE_CHANGE, run=run, message=None, call=None, **facts)
    if run.status == Run.Status.QUEUED:
        change.signal(signals.run_queued, run=run)


def requeue(change: Change, run: Run, **fields: Any) -> None:
    set_status(change, run, Run.Status.QUEUED, worker="", next_wake_at=database_time(WAKE_SECONDS), **fields)


def next_deadline(run: Run) -> tuple[bool, Any]:
    """Whether any of its calls waits, and when a sweeper must look at the first to expire."""
    waiting = ToolCall.objects.filter(run=run, status=ToolCall.Status.WAITING)
    if not waiting.exists():
        return False, None
    first = waiting.aggregate(at=Min("expires_at"))["at"]
    return True, first and database_time(first.timestamp() - timezone.now().timestamp())


def resume_if_answered(change: Change, run_id: Any) -> None:
    """A parked run goes on once nothing waits. One that is still running finds out when it tries to park."""
    run = Run.objects.get(pk=run_id)
    if run.status == Run.Status.WAITING:
        waits, deadline = next_deadline(run)
        if waits:
            change.update(run, next_wake_at=deadline)
        else:
            requeue(change, run)
