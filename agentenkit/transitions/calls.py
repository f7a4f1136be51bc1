"""Changes to a tool call's status. Every kind of wait starts in `wait` and ends in `end_wait`."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from django.utils import timezone, translation

from agentenkit import signals
from agentenkit.definitions.context import User
from agentenkit.definitions.tool_results import DEFAULT_WAIT
from agentenkit.definitions.tools import Tool
from agentenkit.models import Event, Run, SentEvent, Thread, ToolCall
from agentenkit.models.tool_call import LABEL_CHARS
from agentenkit.transitions import deliveries, flags, runs, sources
from agentenkit.transitions.audit import audit
from agentenkit.transitions.change import Change, lock_thread
from agentenkit.utils.values import clean_text

Status, Reason = ToolCall.Status, ToolCall.Reason

# Results are for the model, so they are not translated.
REJECTED = {"status": "rejected", "message": "A person rejected this call, so it did not run."}
DECLINED = {"status": "declined", "message": "The person chose not to answer."}
CANCELLED = {"status": "cancelled", "message": "The run was stopped before this call had a result."}
UNKNOWN = {
    "status": "unknown",
    "message": "This call began but its outcome is unknown: it may have taken effect. Do not call it again.",
}
UNRECORDED = {"error": "This call was not run: this is a trial, and no result was recorded for it."}
TIMED_OUT = {
    Reason.APPROVAL: "Nobody approved this call in time, so it counts as refused and did not run.",
    Reason.QUESTION: "Timed out: nobody answered in time.",
    Reason.EVENT: "Timed out: what this call waited for did not happen in time.",
    Reason.BROWSER: "Timed out: the page did not answer. It may have been closed, and the call may have taken effect.",
}


def new(tool: Tool | None, **fields: Any) -> ToolCall:
    """An unsaved call. It has no tool if a model named one that does not exist."""
    call = ToolCall(approval_timeout=DEFAULT_WAIT, **fields)
    if tool:
        call.source, call.guarantee, call.approval_timeout = tool.source, tool.guarantee, tool.approval_timeout
    if tool and tool.label:
        with translation.override(None):
            call.recorded_label = clean_text(" ".join(str(tool.label).split())[:LABEL_CHARS])
    return call


def create(change: Change, call: ToolCall) -> None:
    """Insert a call with the status that the engine planned (even running or failed), which saves a commit."""
    call.seq = change.next_seq + (call.status not in (Status.READY, Status.RUNNING))
    if call.sources:
        call.sources = sources.numbered(change, call.sources)
    change.add(call)
    change.record(Event.Type.TOOL_CALL, call=call, attempt=call.attempt)
    if call.status == Status.WAITING:
        _announce_wait(change, call)
    elif not call.open:
        _announce_result(change, call)


def start(change: Change, call: ToolCall, guarantee: str) -> None:
    fields = {"attempt": call.attempt + 1, "started_at": timezone.now(), "guarantee": guarantee}
    change.update(call, status=Status.RUNNING, seq=change.next_seq, **fields)
    change.record(Event.Type.TOOL_CALL, call=call, attempt=call.attempt)


def update(change: Change, call: ToolCall, **fields: Any) -> None:
    change.update(call, seq=change.next_seq, **fields)
    change.record(Event.Type.TOOL_PROGRESS, call=call)


def finish(change: Change, call: ToolCall, status: ToolCall.Status, result: Any, **fields: Any) -> None:
    change.inbox_changed |= call.waits_for_person
    if call.preview_digest:
        # Text that is removed later could be guessed from its hash.
        fields["preview_digest"] = ""
    change.update(call, status=status, result=result, ended_at=timezone.now(), seq=change.next_seq, **fields)
    _announce_result(change, call)


def refuse(change: Change, call: ToolCall, message: str) -> None:
    """Finish a call that may not run. If an earlier attempt may have had an effect, the model is told that instead."""
    if _may_have_had_effect(call):
        finish(change, call, Status.UNKNOWN, UNKNOWN | {"reason": message})
    else:
        finish(change, call, Status.FAILED, {"error": message})


def reopen_approval(change: Change, call: ToolCall, /, **fields: Any) -> None:
    """Ask for approval again, because any earlier approval is no longer valid."""
    reason = Reason.INTERRUPTED if _may_have_had_effect(call) else Reason.APPROVAL
    wait(change, call, reason, call.approval_timeout, decided_by=None, **fields)


def _may_have_had_effect(call: ToolCall) -> bool:
    return bool(call.attempt) and call.guarantee != "atomic"


def _announce_result(change: Change, call: ToolCall) -> None:
    if call.status == Status.FAILED:
        flags.add(change, Thread.Flag.TOOL_FAILED)
    change.record(Event.Type.TOOL_CALL_RESULT, call=call)
    change.signal(signals.call_finished, call=call)


def wait(change: Change, call: ToolCall, reason: ToolCall.Reason, timeout: timedelta | None, **fields: Any) -> None:
    """`timeout` is None only for a subagent, whose own timeouts and limits end the wait."""
    expires_at = None if timeout is None else timezone.now() + timeout
    change.update(call, status=Status.WAITING, reason=reason, expires_at=expires_at, seq=change.next_seq, **fields)
    _announce_wait(change, call)


def _announce_wait(change: Change, call: ToolCall) -> None:
    change.record(Event.Type.INPUT_REQUIRED, call=call, reason=str(call.reason))
    if call.waits_for_person:
        change.inbox_changed = True
        card: dict[str, Any] = {"reason": str(call.reason), "permission": call.permission, "arguments": call.arguments}
        audit("requested", call=call, **card, **_shown_with_arguments(call))
        change.signal(signals.input_requested, call=call)
        deliveries.add_card(change, call)


def _shown_with_arguments(call: ToolCall) -> dict[str, Any]:
    shown = {"defaults": call.defaults, "preview": call.reason != Reason.QUESTION and call.preview}
    return {name: value for name, value in shown.items() if value}


def interrupt(change: Change, call: ToolCall) -> None:
    """Handle a running call whose outcome is unknown. A plain tool runs again only if a person approves."""
    if call.guarantee == "plain" and not change.thread.trial:
        wait(change, call, Reason.INTERRUPTED, call.approval_timeout)
    else:
        update(change, call, status=Status.READY)


def end_wait(change: Change, call: ToolCall, status: ToolCall.Status, result: Any = None, **fields: Any) -> None:
    """End a wait with a result, or by making the call ready to run. The run resumes once no call is waiting."""
    if status == Status.READY:
        change.inbox_changed = True
        update(change, call, status=status, **fields)
    else:
        finish(change, call, status, result, **fields)
    runs.resume_if_answered(change, call.run_id)


def decide(change: Change, call: ToolCall, user: User, *, approved: bool, reason: str, answer: Any) -> None:
    """Record a person's response to an approval, a question or an interrupted call."""
    fields = {"decided_by": user if user.is_authenticated else None}
    why: dict[str, Any] = {"reason": reason} if reason else {}
    change.record(Event.Type.HITL_RESPONSE, call=call, approved=approved)
    if not approved:
        audit("rejected", user, call=call, before=call.proposed_arguments, **why)
        if call.reason != Reason.QUESTION:
            flags.add(change, Thread.Flag.REJECTED)
        if call.reason == Reason.INTERRUPTED:
            end_wait(change, call, Status.UNKNOWN, UNKNOWN | why, **fields)
        else:
            result = REJECTED if call.reason == Reason.APPROVAL else DECLINED
            end_wait(change, call, Status.DENIED, result | why, **fields)
    elif call.reason == Reason.QUESTION:
        audit("answered", user, call=call, answer=answer)
        end_wait(change, call, Status.DONE, answer, **fields)
    else:
        shown = _shown_with_arguments(call)
        audit("approved", user, call=call, before=call.proposed_arguments, after=call.arguments, **shown)
        end_wait(change, call, Status.READY, None, preview_changed=False, **fields)


def expire(change: Change, run: Run) -> None:
    for call in ToolCall.objects.filter(run=run, status=Status.WAITING, expires_at__lte=timezone.now()):
        if call.waits_for_person:
            audit("expired", call=call)
        if call.reason == Reason.INTERRUPTED:
            finish(change, call, Status.UNKNOWN, UNKNOWN)
        elif call.reason == Reason.BROWSER:
            finish(change, call, Status.FAILED, {"error": TIMED_OUT[Reason.BROWSER]})
        else:
            finish(change, call, Status.EXPIRED, {"status": "timeout", "message": TIMED_OUT[Reason(call.reason)]})
    runs.resume_if_answered(change, run.pk)


def cancel(change: Change, call: ToolCall) -> None:
    """Cancel a call whose run is ending. If it may have had an effect, its status becomes UNKNOWN."""
    if call.waits_for_person:
        audit("withdrawn", call=call)
    in_a_tab = call.reason == Reason.BROWSER and "tab" in call.wait
    if _may_have_had_effect(call) and (call.status != Status.WAITING or call.reason == Reason.INTERRUPTED or in_a_tab):
        finish(change, call, Status.UNKNOWN, UNKNOWN)
    else:
        finish(change, call, Status.CANCELLED, CANCELLED)


def apply_sent_events(change: Change, calls: Iterable[ToolCall]) -> None:
    waiting = [call for call in calls if call.status == Status.WAITING and call.reason == Reason.EVENT]
    sent = SentEvent.objects.in_bulk([call.event_key for call in waiting])
    for call in waiting:
        if call.event_key in sent:
            end_wait(change, call, Status.DONE, sent[call.event_key].data)


def deliver(key: str) -> None:
    """End the waits for a committed event. A wait that commits later finds the event when its run is suspended."""
    waiting = ToolCall.objects.filter(event_key=key, status=Status.WAITING).exclude(event_key="")
    for thread_id in set(waiting.values_list("thread_id", flat=True)):
        with lock_thread(thread_id) as change:
            apply_sent_events(change, waiting.filter(thread=thread_id))
    SentEvent.objects.filter(key=key).update(delivered=True)
