"""A person takes a thread over from its agent, and hands it back. Without an `operator`, the host's code does it."""

import logging
import traceback
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from django.db.models import F, QuerySet
from django.utils import timezone, translation
from django.utils.translation import gettext as _

from agentenkit import access, db
from agentenkit.actions import operator_access, run_control
from agentenkit.db.routers import on_primary
from agentenkit.definitions.context import User
from agentenkit.definitions.policy import MODERATE, policy
from agentenkit.errors import Refused
from agentenkit.models import Event, Message, Run, Thread
from agentenkit.models.run import ACTIVE
from agentenkit.telemetry import logs
from agentenkit.transitions import endings, hand_overs, rewinding, runs, threads
from agentenkit.transitions.change import Change, lock_thread
from agentenkit.utils.lazy_imports import signals_in_test_case

logger = logging.getLogger(__name__)

# How many deadlines one sweep handles.
BATCH = 200


@on_primary()
def hand_over(
    thread_id: uuid.UUID,
    reason: str = "",
    *,
    operator: User = None,
    timeout: timedelta | None = None,
    force: bool = False,
) -> None:
    """Stop the agent, and queue the thread or give it to `operator`. With `force`, take it from another operator."""
    if operator is not None:
        operator_access.thread_for(operator, thread_id, MODERATE)
    name = operator and policy().operator_name(operator)
    with signals_in_test_case(), lock_thread(thread_id) as change:
        thread = change.thread
        if not thread.handed_over:
            # A tool or hook of the run itself may be calling. That run ends before its next step instead.
            stop = str(thread.run_id) != logs.current_root_id()
            hand_overs.begin(change, reason, timeout, stop=stop, actor=operator)
        if operator is not None and thread.operator_id != operator.pk:
            if thread.operator and not force:
                raise Refused(_("%s has taken this conversation.") % thread.operator.get_username(), reason="conflict")
            hand_overs.assign(change, operator, name)


@on_primary()
def hand_back(thread_id: uuid.UUID, *, operator: User = None) -> Run | None:
    """Return the run that answers what is unanswered, if anything is. Does nothing unless it is handed over."""
    if operator is not None:
        operator_access.thread_for(operator, thread_id, MODERATE)

    def end(change: Change) -> bool:
        if handed_over := change.thread.handed_over:
            hand_overs.end(change, expired=False, actor=operator)
        return handed_over

    return resume_after(thread_id, end)


def overdue() -> QuerySet[Thread]:
    return Thread.objects.filter(hand_back_at__lte=timezone.now())


@on_primary()
def expire(thread_id: uuid.UUID) -> Run | None:
    """Hand a thread back if its user has waited too long."""

    def end(change: Change) -> bool:
        if due := bool(change.thread.hand_back_at and change.thread.hand_back_at <= timezone.now()):
            hand_overs.end(change, expired=True)
        return due

    return resume_after(thread_id, end)


def expire_overdue() -> None:
    for thread_id in list(overdue().values_list("pk", flat=True)[:BATCH]):
        try:
            with suppress(Refused):
                expire(thread_id)
        except Exception as error:
            # One bad thread must not block the others at every sweep.
            if db.is_transient(error):
                raise
            logger.exception("The thread %s cannot be handed back.", thread_id)


def resume_after(thread_id: uuid.UUID, transition: Callable[[Change], bool]) -> Run | None:
    """Make a transition. If it returns True, the agent answers what is unanswered, in the same transaction."""
    roots = Run.objects.filter(thread=thread_id, root=None, scheduled__isnull=True).order_by("seq")
    while True:
        # The policy is user code, so it is asked before the thread is locked.
        last, unanswered = roots.last(), Thread.objects.filter(pk=thread_id, unanswered=True).exists()
        run, error = _next_run(last, admit=unanswered) if last else (None, None)
        with signals_in_test_case(), lock_thread(thread_id) as change:
            if (roots.last(), change.thread.unanswered) == (last, unanswered):
                return _resume(change, run, error) if transition(change) and run else None


def _next_run(last: Run, *, admit: bool) -> tuple[Run, Exception | None]:
    """A run for whoever wrote last. With `admit`, also why it may not start.

    It is in no batch, since it begins a new turn, which would count as another record.
    """
    names = ["thread_id", "user_id", "account", "scope", "agent", "background", "had_access"]
    unchecked = Run(**{name: getattr(last, name) for name in names + run_control.COPIED_FIELDS} | {"batch": ""})
    try:
        with translation.override(last.language or None):
            return run_control.copy_run(last, None, batch="") if admit else unchecked, None
    except Exception as error:
        if db.is_transient(error):
            raise
        return unchecked, error


def _resume(change: Change, run: Run, error: Exception | None) -> Run | None:
    thread = change.thread
    if thread.unanswered and thread.locked:
        return None
    said = Message.objects.filter(thread=thread, parent_call=None, superseded=False).exclude(role=Message.Role.SYSTEM)
    last = said.order_by("seq").last()
    finished = last.run if last and last.role == Message.Role.ASSISTANT and _is_final(last) else None
    answered = finished and not said.filter(role=Message.Role.USER, seq__gt=finished.turn_seq).exists()
    # An operator may have retried a run while the thread was locked.
    busy = thread.run_id is not None and thread.runs.filter(pk=thread.run_id, status__in=ACTIVE).exists()
    needed = thread.unanswered and not answered and not busy
    threads.update(change, unanswered=False)
    if not needed:
        hand_overs.settle(change, run)
        return None
    if last and last.ending == Message.Ending.STOPPED:
        # As for a retry: the new answer replaces the half that was written.
        change.update(last, superseded=True)
        change.record(Event.Type.HISTORY_CHANGED)
    elif finished:
        rewinding.ask_again(change, run)
    runs.queue(change, run)
    if isinstance(error, Refused):
        endings.fail(change, run, error.reason, error.message)
    elif error:
        logger.error("The run was not admitted.", exc_info=error)
        endings.fail(
            change, run, "error", _("Something went wrong on our side."), "".join(traceback.format_exception(error))
        )
    return run


def _is_final(answer: Message) -> bool:
    """A run that a hook handed over may still have finished its answer."""
    run = answer.run
    return bool(run and run.status == Run.Status.COMPLETED and run.text) and not answer.calls.exists()


def requeue_if_abandoned(thread: Thread) -> None:
    """Put a thread back in the queue if its operator may no longer answer it."""
    if thread.operator and not access.can_moderate(thread.operator, thread.pk):
        with lock_thread(thread.pk) as change:
            if change.thread.operator_id == thread.operator_id:
                hand_overs.unassign(change)


def handed_over_threads(operator: User) -> QuerySet[Thread]:
    """Those whose user is waiting come first, by their deadline."""
    found = operator_access.within(operator, Thread.objects.filter(handed_over_at__isnull=False), "pk")
    return found.order_by(F("hand_back_at").asc(nulls_last=True), "handed_over_at")
