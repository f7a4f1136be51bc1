"""Stop, retry and regenerate. With `operator`, the right to moderate stands in for the policy, and is audited."""

from django.utils.translation import gettext as _

from agentenkit import access
from agentenkit.actions import run_checks
from agentenkit.context import tool_checks
from agentenkit.context.run_context import requester_of
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.models import Event, Message, Run, Thread
from agentenkit.transitions import endings, runs, threads
from agentenkit.transitions.audit import audit
from agentenkit.transitions.change import Change, lock_thread

# What a second try has in common with the first.
CARRIED = ["agent", "max_steps", "model", "provider_options", "extra", "language", "queue"]


def stop(user: User, thread_id: object) -> None:
    thread = access.writable_thread(user, thread_id)
    if not (thread.run and stop_run(thread.run)):
        raise Refused(_("There is nothing to stop."), reason="conflict")


def stop_run(run: Run, *, operator: User = None) -> bool:
    """False if it had ended."""
    if operator is not None and not access.moderates(operator, run.thread_id):
        raise access.forbidden()
    with lock_thread(run.thread_id) as change:
        stopped = endings.stop(change, Run.objects.get(pk=run.pk))
        if stopped and operator is not None:
            audit("cancelled", operator, run=run, target=run.agent)
    return stopped


def retry(user: User, thread_id: object, *, operator: bool = False) -> Run:
    """Go on from the committed steps of the thread's last run, which failed or was stopped."""
    thread = _moderated(user, thread_id) if operator else access.writable_thread(user, thread_id)
    last = thread.run
    if last is None or last.status not in (Run.Status.FAILED, Run.Status.CANCELLED):
        raise Refused(_("There is no failed or stopped answer to retry."), reason="conflict")
    run = _again(last, None if operator else user)
    run.turn_seq, run.state = last.turn_seq, last.state
    with lock_thread(thread.pk) as change:
        _refuse_if_overtaken(change, last)
        if operator:
            audit("retried", user, run=last, target=last.agent)
        else:
            run_checks.count_send(change, run)
        unfinished = Message.objects.filter(run=last, ending=Message.Ending.STOPPED)
        if unfinished.update(superseded=True):
            change.record(Event.Type.HISTORY_CHANGED)
        return runs.queue(change, run)


def regenerate(user: User, thread_id: object, *, model: str = "") -> Run:
    """Answer the thread's last message again, from the state in which it was sent."""
    thread = access.writable_thread(user, thread_id)
    own = Message.objects.filter(thread=thread, role=Message.Role.USER, parent_call=None, superseded=False)
    last, asked = thread.run, own.order_by("seq").last()
    if last is None or asked is None:
        raise Refused(_("There is no answer to regenerate."), reason="conflict")
    run_checks.check_choices(run_checks.agent_of(thread), model, {})
    run = _again(last, user, model=model or last.model)
    with lock_thread(thread.pk) as change:
        _refuse_if_overtaken(change, last)
        run_checks.count_send(change, run)
        threads.rewind(change, asked.seq + 1, last.state)
        return runs.queue(change, run)


def _moderated(user: User, thread_id: object) -> Thread:
    if not access.moderates(user, access.as_uuid(thread_id)):
        raise access.forbidden()
    return Thread.objects.select_related("run").get(pk=access.as_uuid(thread_id))


def _again(last: Run, user: User, **fields: str) -> Run:
    """A new run like the last: in the name of `user`, or with none, of the same requester."""
    thread = last.thread
    carried = {name: getattr(last, name) for name in CARRIED} | fields
    if user is None:
        agent = run_checks.agent_of(thread)
        tool_checks.check_requester(last, thread, requester_of(last))
        origin = {"background": last.background, "had_access": last.had_access}
        run = Run(thread=thread, user=last.user, account=last.account, **origin, **carried)
        run.traceparent = run_checks.traceparent_for(agent)
    else:
        agent = run_checks.agent_to_go_on(user, thread)
        run = run_checks.new_run(agent, thread, user, **{name: carried[name] for name in carried if name != "agent"})
        run_checks.check_queue()
    run_checks.check_site(agent, run, run.user if user is None else user)
    return run


def _refuse_if_overtaken(change: Change, last: Run) -> None:
    runs.refuse_if_busy(change)
    if change.thread.run_id != last.pk:
        raise Refused(_("The conversation has moved on since then."), reason="conflict")
