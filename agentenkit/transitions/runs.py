"""Queues, suspends and resumes runs."""

from dataclasses import asdict
from datetime import datetime
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext as _

from agentenkit import signals
from agentenkit.db.clock import database_time
from agentenkit.errors import Refused
from agentenkit.models import Event, Message, Run, ToolCall
from agentenkit.parts import File
from agentenkit.transitions import threads
from agentenkit.transitions.change import Change

# Seconds after which a sweeper assumes that a queued run's Celery message was lost.
WAKE_SECONDS = 3


def refuse_if_busy(change: Change) -> None:
    if change.thread.handed_over:
        raise Refused(_("A person is taking care of this conversation."), reason="conflict")
    run = change.thread.run
    if run and run.status == Run.Status.WAITING:
        waiting = ToolCall.objects.filter(thread=change.thread, status=ToolCall.Status.WAITING)
        if call := waiting.exclude(reason=ToolCall.Reason.SUBAGENT).order_by("seq").first():
            message = _("The assistant is waiting for a response to “%s”. Stop it first, or wait for the response.")
            raise Refused(message % call.label, reason="active_run")
    if run and run.active:
        raise Refused(_("The assistant is still working on the last message."), reason="active_run")


def queue(change: Change, run: Run, message: Message | None = None) -> Run:
    """Store a new run, after the message that started it."""
    change.add(run, **_begin(change, run, message))
    announce(change, run)
    return run


def pending(prompt: str, files: list[File], state: dict[str, Any]) -> dict[str, Any]:
    """For `Run.scheduled`."""
    return {"prompt": prompt, "state": state} | ({"files": list(map(asdict, files))} if files else {})


def schedule(change: Change, run: Run, prompt: str, files: list[File], state: dict[str, Any], at: datetime) -> Run:
    run.scheduled = pending(prompt, files, state)
    run.next_wake_at = database_time(at.timestamp() - timezone.now().timestamp())
    change.add(run)
    change.record(Event.Type.THREAD_UPDATED)
    return run


def activate_if_free(change: Change, run: Run) -> None:
    """Queue a scheduled run that is due, or postpone it if the thread is busy, locked or handed over."""
    if change.thread.locked or change.thread.handed_over or (change.thread.run and change.thread.run.active):
        change.update(run, next_wake_at=database_time(WAKE_SECONDS))
    else:
        activate(change, run)


def activate(change: Change, run: Run) -> None:
    """Add a scheduled run's message to the thread, and queue the run."""
    change.update(run, scheduled=None, **_begin(change, run, unpack(change, run)))
    announce(change, run)


def unpack(change: Change, run: Run) -> Message:
    """Write the state and the page that came with a scheduled run, and return its unsaved message."""
    assert run.scheduled is not None
    threads.set_state(change, change.thread.state | run.scheduled["state"], by_person=run.is_queued_message)
    if "page" in run.scheduled:
        change.update(change.thread, page=run.scheduled["page"])
    return run.scheduled_message()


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
    if run.hold:
        fields |= {"hold": "", "hold_keys": ""}
    change.update(run, status=status.value, **fields)
    announce(change, run)


def announce(change: Change, run: Run) -> None:
    data: dict[str, Any] = {"state": str(run.status), "agent": run.agent}
    data |= {name: at.isoformat() for name, at in [("startedAt", run.started_at), ("endedAt", run.ended_at)] if at}
    if run.error_code:
        data |= {"error": run.error, "errorCode": run.error_code}
    if run.parent_call_id:
        data["parentToolCallId"] = str(run.parent_call_id)
    change.record(Event.Type.STATE_CHANGE, run=run, **data)
    if run.status == Run.Status.QUEUED and not run.hold:
        change.signal(signals.run_queued, run=run)


def requeue(change: Change, run: Run, **fields: Any) -> None:
    fields.setdefault("next_wake_at", database_time(WAKE_SECONDS))
    set_status(change, run, Run.Status.QUEUED, worker="", **fields)
    _update_parent(change, run)


def suspend(change: Change, run: Run) -> bool:
    """Leave a run without a worker until its earliest deadline. Return False if none of its calls is waiting."""
    waits = list(ToolCall.objects.filter(run=run, status=ToolCall.Status.WAITING))
    if not waits:
        return False
    first = min((call.expires_at for call in waits if call.expires_at), default=None)
    fields = {"worker": "", "next_wake_at": first and database_time(first.timestamp() - timezone.now().timestamp())}
    children = [call.wait["run"] for call in waits if call.reason == ToolCall.Reason.SUBAGENT]
    waiting_children = Run.objects.filter(pk__in=children, status=Run.Status.WAITING)
    status = Run.Status.WAITING if len(children) < len(waits) or waiting_children.exists() else Run.Status.RUNNING
    if status != run.status:
        set_status(change, run, status, **fields)
        _update_parent(change, run)
    else:
        change.update(run, **fields)
        change.record(Event.Type.THREAD_UPDATED, run=run)
    return True


def resume_if_answered(change: Change, run_id: Any) -> None:
    """Requeue a suspended run once no call is waiting. A worker that holds the run notices when it tries to suspend."""
    run = Run.objects.get(pk=run_id)
    if run.suspended and not suspend(change, run):
        requeue(change, run)


def _update_parent(change: Change, run: Run) -> None:
    if run.parent_call_id:
        resume_if_answered(change, ToolCall.objects.get(pk=run.parent_call_id).run_id)
