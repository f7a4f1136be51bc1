"""Stop, retry and regenerate. An `operator` needs the right to moderate instead of write access, and is audited."""

from django.utils.translation import gettext as _

from agentenkit import access
from agentenkit.actions import run_checks, send_limits
from agentenkit.context import tool_checks
from agentenkit.context.run_context import load_requester
from agentenkit.db.routers import on_primary
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.models import Event, Message, Run, Thread
from agentenkit.transitions import endings, message_queue, rewinding, runs
from agentenkit.transitions.audit import audit
from agentenkit.transitions.change import Change, lock_thread
from agentenkit.utils.lazy_imports import signals_in_test_case

# The fields that a retried or regenerated run copies from the last one.
COPIED_FIELDS = ["max_steps", "model", "provider_options", "extra", "language", "time_zone", "queue", "batch"]


def stop(user: User, thread_id: object, run_id: object = None) -> None:
    """With `run_id`, only that run, so that a repeated request does not stop the answer to a queued message."""
    thread = access.writable_thread(user, thread_id)
    if not (thread.run and str(run_id or thread.run_id) == str(thread.run_id) and stop_run(thread.run)):
        raise Refused(_("There is nothing to stop."), reason="conflict")


def remove_queued(user: User, thread_id: object, run_id: object) -> None:
    """Take back one of the user's own messages that has not joined the conversation yet."""
    with lock_thread(access.writable_thread(user, thread_id).pk) as change:
        run = message_queue.runs_of(change.thread).filter(pk=access.as_uuid(run_id)).first()
        if run is None:
            raise Refused(_("That message is no longer queued."), reason="conflict")
        if run.user_id != user.pk:
            raise access.forbidden()
        endings.cancel(change, run)


def stop_run(run: Run, *, operator: User = None) -> bool:
    """Return False if the run had already ended."""
    if operator is not None and not access.can_moderate(operator, run.thread_id):
        raise access.forbidden()
    with signals_in_test_case(), lock_thread(run.thread_id) as change:
        stopped = endings.stop(change, Run.objects.get(pk=run.pk))
        if stopped and operator is not None:
            audit("cancelled", operator, run=run, target=run.agent)
    return stopped


def retry(user: User, thread_id: object, *, operator: bool = False) -> Run:
    """Continue the thread's last run, which failed or was stopped, from its committed steps."""
    thread = _moderated_thread(user, thread_id) if operator else access.writable_thread(user, thread_id)
    return _retry(thread.run, None, operator=user) if operator else _retry(thread.run, user)


@on_primary()
def retry_run(run: Run) -> Run:
    """Retry from the host's code. If the run has already been retried, return the run that continued it."""
    turn = Run.objects.filter(thread=run.thread_id, root=None, scheduled__isnull=True).order_by("seq")
    last = turn.filter(pk=run.pk).first()
    try:
        return _retry(last, None)
    except Refused:
        if last and (existing := turn.filter(turn_seq=last.turn_seq, seq__gt=last.seq).first()):
            return existing
        raise


def _retry(last: Run | None, user: User, *, operator: User = None) -> Run:
    if last is None or last.status not in (Run.Status.FAILED, Run.Status.CANCELLED):
        raise Refused(_("There is no failed or stopped answer to retry."), reason="conflict")
    if last.direct:
        raise Refused(_("This call came from another app. Make it again there."), reason="conflict")
    run = copy_run(last, user)
    run.turn_seq, run.state = last.turn_seq, last.state
    with lock_thread(last.thread_id) as change:
        _check_still_latest(change, last)
        if operator:
            audit("retried", operator, run=last, target=last.agent)
        elif user is None:
            run_checks.check_unlocked(change.thread)
        else:
            send_limits.enforce(change, run)
        unfinished = Message.objects.filter(run=last, ending=Message.Ending.STOPPED)
        if unfinished.update(superseded=True):
            change.record(Event.Type.HISTORY_CHANGED)
        return runs.queue(change, run)


def regenerate(user: User, thread_id: object, *, model: str = "") -> Run:
    """Answer the thread's last message again, from the state in which it was sent."""
    thread = access.writable_thread(user, thread_id)
    own = Message.objects.filter(thread=thread, role=Message.Role.USER, parent_call=None, superseded=False)
    last, question = thread.run, own.order_by("seq").last()
    if last is None or question is None:
        raise Refused(_("There is no answer to regenerate."), reason="conflict")
    run_checks.check_choices(run_checks.agent_of(thread), model, {})
    run = copy_run(last, user, model=model or last.model)
    with lock_thread(thread.pk) as change:
        _check_still_latest(change, last)
        send_limits.enforce(change, run)
        rewinding.for_new_answer(change, question, last, run)
        return runs.queue(change, run)


def _moderated_thread(user: User, thread_id: object) -> Thread:
    if not access.can_moderate(user, access.as_uuid(thread_id)):
        raise access.forbidden()
    return Thread.objects.select_related("run").get(pk=access.as_uuid(thread_id))


def copy_run(last: Run, user: User, **changes: str) -> Run:
    """An unsaved run like `last`, requested by `user`. If that is None, it keeps the requester of `last`."""
    thread = last.thread
    fields = {name: getattr(last, name) for name in COPIED_FIELDS} | changes
    if user is None:
        agent, user = run_checks.agent_of(thread), tool_checks.for_policy(load_requester(last), last, thread)
        tool_checks.check_requester(last, thread, user)
        fields |= {"account": last.account, "background": last.background, "had_access": last.had_access}
    else:
        agent = run_checks.agent_if_allowed(user, thread)
        send_limits.check_queue()
    run = run_checks.new_run(agent, thread, user, **fields)
    run_checks.check_admission(agent, run, user, can_hold=run.background)
    return run


def _check_still_latest(change: Change, last: Run) -> None:
    runs.refuse_if_busy(change)
    if change.thread.run_id != last.pk:
        raise Refused(_("The conversation has moved on since then."), reason="conflict")
