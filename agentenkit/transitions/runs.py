"""A run's way into the queue, and back into it."""

from datetime import datetime
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext as _

from agentenkit import signals
from agentenkit.db.clock import database_time
from agentenkit.errors import Refused
from agentenkit.models import Event, Message, Run, ToolCall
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
    change.add(run, **_begin(change, run, message))
    _announce(change, run)
    return run


def schedule(change: Change, run: Run, prompt: str, state: dict[str, Any], at: datetime) -> Run:
    run.scheduled = {"prompt": prompt, "state": state}
    run.next_wake_at = database_time(at.timestamp() - timezone.now().timestamp())
    change.add(run)
    change.record(Event.Type.THREAD_UPDATED)
    return run


def activate(change: Change, run: Run) -> None:
    """A scheduled run is due. It waits its turn while the thread is busy or locked."""
    if change.thread.locked or (change.thread.run and change.thread.run.active):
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
    _tell_parent(change, run)


def park(change: Change, run: Run) -> bool:
    """Let a run wait, holding nothing, until its first deadline. False if none of its calls waits."""
    waits = list(ToolCall.objects.filter(run=run, status=ToolCall.Status.WAITING))
    if not waits:
        return False
    first = min((call.expires_at for call in waits if call.expires_at), default=None)
    fields = {"worker": "", "next_wake_at": first and database_time(first.timestamp() - timezone.now().timestamp())}
    children = [call.wait["run"] for call in waits if call.reason == ToolCall.Reason.SUBAGENT]
    if len(children) == len(waits) and not Run.objects.filter(pk__in=children, status=Run.Status.WAITING).exists():
        status = Run.Status.RUNNING
    else:
        status = Run.Status.WAITING
    if status != run.status:
        set_status(change, run, status, **fields)
        _tell_parent(change, run)
    else:
        change.update(run, **fields)
        change.record(Event.Type.THREAD_UPDATED, run=run)
    return True


def resume_if_answered(change: Change, run_id: Any) -> None:
    """A parked run goes on once nothing waits. One that a worker has finds out when it tries to park."""
    run = Run.objects.get(pk=run_id)
    if run.parked and not park(change, run):
        requeue(change, run)


def _tell_parent(change: Change, run: Run) -> None:
    if run.parent_call_id:
        resume_if_answered(change, ToolCall.objects.get(pk=run.parent_call_id).run_id)
