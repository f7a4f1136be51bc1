"""Every run ends here: completed, cancelled, or failed with a reason."""

import uuid
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext as _

from agentenkit import signals
from agentenkit.models import Attachment, Event, Run, Thread, ToolCall
from agentenkit.models.run import ACTIVE
from agentenkit.models.tool_call import OPEN
from agentenkit.transitions import calls, flags, message_queue, runs, sources, steps, threads
from agentenkit.transitions.change import Change
from agentenkit.utils.values import clean_json, clean_text, loads

DETAIL_CHARS = 20_000


def complete(change: Change, run: Run, text: str) -> None:
    _end(change, run, Run.Status.COMPLETED, text=text)


def cancel(change: Change, run: Run) -> None:
    steps.end_running(change, run, stopped=True)
    cancel_open_calls(change, run)
    _end(change, run, Run.Status.CANCELLED)


def cancel_all(change: Change, *, scheduled: bool) -> None:
    """Cancel a thread's runs immediately. Unlike `stop`, this does not let their workers save the streamed text."""
    active = Run.objects.filter(thread=change.thread, status__in=ACTIVE)
    while run := (active if scheduled else active.filter(scheduled__isnull=True)).order_by("depth").first():
        cancel(change, run)


def fail(change: Change, run: Run, code: str, message: str, detail: str = "") -> None:
    """`message` is shown to the user, and `detail` to operators."""
    steps.end_running(change, run)
    cancel_open_calls(change, run)
    if change.thread.queued_messages and not run.root_id and run.scheduled is None:
        # The next run takes this one's place in the status line, where the error would have been shown.
        threads.append_note(change, run, _("This could not be answered. %s") % clean_text(message))
    if not run.root_id:
        flags.add(change, Thread.Flag.FAILED, run.pk)
    detail = clean_text(detail[-DETAIL_CHARS:])
    _end(change, run, Run.Status.FAILED, error_code=code[:100], error=clean_text(message), error_detail=detail)


def stop(change: Change, run: Run) -> bool:
    """If a worker has the run, ask it to stop, since it has the streamed text. Otherwise cancel the run now."""
    if run.worker:
        change.update(run, stop_requested=True)
        change.record(Event.Type.THREAD_UPDATED, run=run)
        _cancel_calls(change, run, [ToolCall.Status.WAITING])
    elif run.active:
        cancel(change, run)
    else:
        return False
    return True


def start_next(change: Change) -> None:
    """Start on the first queued message, if the thread is free."""
    if (run := message_queue.activate_next(change)) and run.stop_requested:
        cancel(change, run)


def cancel_open_calls(change: Change, run: Run) -> None:
    _cancel_calls(change, run, OPEN)


def _cancel_calls(change: Change, run: Run, statuses: list[str]) -> None:
    for call in ToolCall.objects.filter(run=run, status__in=statuses).order_by("position"):
        calls.cancel(change, call)
        if call.reason == ToolCall.Reason.SUBAGENT:
            stop(change, Run.objects.get(pk=call.wait["run"]))


def _end(change: Change, run: Run, status: Run.Status, **fields: Any) -> None:
    fields |= {"ended_at": timezone.now(), "next_wake_at": None, "worker": ""}
    if run.scheduled is None:
        runs.set_status(change, run, status, **fields)
        if change.thread.queued_messages and not run.root_id:
            # Deferred, since the transition may go on to rewind or redact the thread, or to queue another run.
            change.defer(start_next)
    else:
        files = [file["attachment"] for file in run.scheduled.get("files", ()) if file["attachment"]]
        Attachment.objects.filter(thread=change.thread, pk__in=files).delete()
        if run.is_queued_message:
            message_queue.discard(change, run)
        # A scheduled run never started, so it records no STATE_CHANGE, which clients would apply to the thread.
        change.update(run, status=status.value, **fields)
        change.record(Event.Type.THREAD_UPDATED, run=run)
    # Cache the thread, since it may be deleted by the time the signal's receivers run.
    run.thread = change.thread
    change.signal(signals.run_ended, run=run)
    if run.parent_call_id:
        _finish_parent_call(change, run, run.parent_call_id)


def _finish_parent_call(change: Change, child: Run, call_id: uuid.UUID) -> None:
    call = ToolCall.objects.get(pk=call_id)
    if call.status != ToolCall.Status.WAITING:
        return
    if child.status == Run.Status.COMPLETED:
        structured = child.definition and child.definition.output_model
        result = clean_json(loads(child.text)) if structured else child.text
        calls.end_wait(change, call, ToolCall.Status.DONE, result, sources=sources.passed_up(change.thread, child))
    elif child.status == Run.Status.FAILED:
        calls.end_wait(change, call, ToolCall.Status.FAILED, {"error": child.error})
    else:
        calls.end_wait(change, call, ToolCall.Status.CANCELLED, calls.CANCELLED)
