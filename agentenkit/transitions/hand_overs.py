"""Hands a thread to a person and back. In between, its user's messages are stored and no model is called."""

from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.utils import timezone, translation
from django.utils.translation import gettext as _

from agentenkit import signals
from agentenkit.conf import config
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.models import Message, Run, Thread, ToolCall
from agentenkit.models.run import ACTIVE
from agentenkit.parts import Takeover, Text
from agentenkit.transitions import calls, endings, flags, message_queue, runs, threads
from agentenkit.transitions.audit import audit
from agentenkit.transitions.change import Change
from agentenkit.utils.values import clean_text

REASON_CHARS = 500
# The model reads these, so they are not translated.
RESULT = {
    "status": "handed_over",
    "message": "A person was asked to take over. The conversation is yours again now. Their replies follow, and if"
    " there are none, nobody came. Answer whatever is unanswered. Hand over again only if the user asks again.",
}
NOBODY_CAME = {"error": "Nobody is available to take over. Answer the user yourself, as well as you can."}


def begin(
    change: Change,
    reason: str,
    timeout: timedelta | None,
    *,
    stop: bool = False,
    actor: User = None,
    call: ToolCall | None = None,
) -> None:
    """Without `stop`, an active run goes on until `end_run`. With an `actor`, follow this with `assign`."""
    if change.thread.trial:
        raise Refused(_("Nobody can take over a trial."), reason="conflict")
    thread, reason = change.thread, clean_text(str(reason)[:REASON_CHARS])
    working = bool(thread.run and thread.run.active)
    fields = {"handed_over_at": timezone.now(), "hand_over_reason": reason, "hand_back_at": _deadline(timeout)}
    threads.update(change, unanswered=thread.unanswered or working or bool(thread.queued_messages), **fields)
    flags.add(change, Thread.Flag.HANDED_OVER)
    if stop:
        endings.cancel_all(change, scheduled=False)
    for run in message_queue.runs_of(thread) if thread.queued_messages else ():
        _add_completed(change, run, runs.unpack(change, run))
        change.update(thread, queued_messages=0)
    why: dict[str, Any] = {"reason": reason} if reason else {}
    audit("handed_over", actor, thread=thread, call=call, **why)
    if actor is None:
        threads.append(change, _note(change, "requested"))
        change.signal(signals.person_needed, thread=thread)


def begin_from_call(change: Change, call: ToolCall, reason: str, timeout: timedelta | None) -> None:
    """Finish a call that returned `HandOver`."""
    if not change.thread.handed_over and _nobody_came(change):
        calls.finish(change, call, ToolCall.Status.FAILED, NOBODY_CAME)
        return
    calls.finish(change, call, ToolCall.Status.DONE, RESULT, private=True)
    if not change.thread.handed_over:
        begin(change, reason, timeout, call=call)


def _nobody_came(change: Change) -> bool:
    """Whether a hand-over has expired since the user last wrote. Another could then repeat without end."""
    own = Message.objects.filter(thread=change.thread, parent_call=None, superseded=False)
    asked = own.filter(role=Message.Role.USER).order_by("seq").values_list("seq", flat=True).last() or 0
    return any(Takeover("expired") in note.content for note in own.filter(role=Message.Role.SYSTEM, seq__gt=asked))


def end_run(change: Change, run: Run) -> None:
    """Complete a run in place of its next model call, and the parents that wait for it. Their cards are withdrawn."""
    endings.cancel_open_calls(change, run)
    parent = None
    if run.parent_call_id and (call := ToolCall.objects.get(pk=run.parent_call_id)).open:
        calls.finish(change, call, ToolCall.Status.DONE, RESULT, private=True)
        parent = Run.objects.get(pk=call.run_id)
    endings.complete(change, run, "")
    # A parent that has a worker ends by itself, once its running tools have finished.
    if parent and not parent.worker:
        end_run(change, parent)


def assign(change: Change, operator: User, name: str) -> None:
    """`name` is what the user is told, and may be empty."""
    thread = change.thread
    # An operator who takes a thread from the queue has the full time for the first reply.
    threads.update(change, operator=operator, hand_back_at=thread.hand_back_at and _deadline())
    threads.append(change, _note(change, "joined", name))
    audit("taken_over", operator, thread=thread)


def unassign(change: Change) -> None:
    threads.update(change, operator=None)
    change.signal(signals.person_needed, thread=change.thread)


def accept(change: Change, run: Run, message: Message) -> Run:
    """Store a user's message, and start the deadline unless they are already waiting."""
    _add_completed(change, run, message)
    threads.update(change, unanswered=True, hand_back_at=change.thread.hand_back_at or _deadline())
    return run


def end(change: Change, *, expired: bool, actor: User = None) -> None:
    thread = change.thread
    # The run that handed over may still be finishing its tools, or have lost its worker.
    endings.cancel_all(change, scheduled=False)
    threads.update(change, handed_over_at=None, hand_over_reason="", hand_back_at=None, operator=None)
    threads.append(change, _note(change, "expired" if expired else "returned"))
    if expired:
        audit("unattended", thread=thread)
    else:
        audit("handed_back", actor, thread=thread)
    change.signal(signals.handed_back, thread=thread)


def settle(change: Change, run: Run) -> None:
    """A person has answered, so a stopped or failed last run must no longer be shown as such, or be retried."""
    if _last_status(change) in (Run.Status.FAILED, Run.Status.CANCELLED):
        _add_completed(change, run)


def _add_completed(change: Change, run: Run, message: Message | None = None) -> None:
    """A run with no steps. Each message of a user has a run, by which clients follow, repeat and edit it."""
    thread = change.thread
    if _last_status(change) not in ACTIVE:
        change.update(thread, run=run)
    turn_seq = change.next_seq
    if message:
        message.run = run
        threads.append(change, message)
    fields: dict[str, Any] = {"status": Run.Status.COMPLETED.value, "ended_at": timezone.now(), "scheduled": None}
    save = change.add if run._state.adding else change.update
    save(run, turn_seq=turn_seq, seq=change.next_seq, state=thread.state, **fields)
    runs.announce(change, run)


def _last_status(change: Change) -> str | None:
    """Not from `thread.run`, which may be an instance from before this transition ended the run."""
    run_id = change.thread.run_id
    return Run.objects.values_list("status", flat=True).get(pk=run_id) if run_id else None


def _deadline(timeout: timedelta | None = None) -> datetime:
    return timezone.now() + (timedelta(seconds=config().hand_over_seconds) if timeout is None else timeout)


def _note(change: Change, event: str, name: str = "") -> Message:
    """In the user's language, whoever makes the change."""
    run = change.thread.run
    with translation.override((run and run.language) or settings.LANGUAGE_CODE):
        text = {
            "requested": _("We have asked a person to take over. You can keep writing here."),
            "joined": _("%s has joined the conversation.") % (name or _("A person from the team")),
            "returned": _("You are talking to the assistant again."),
            "expired": _("Nobody from the team is available right now, so the assistant will go on."),
        }[event]
    return Message.of([Text(text), Takeover(event)], role=Message.Role.SYSTEM)
