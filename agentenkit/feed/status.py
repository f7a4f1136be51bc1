"""What a thread is doing now, as one viewer sees it."""

from copy import copy
from dataclasses import dataclass, field
from typing import Literal

from django.contrib.auth.models import Permission
from django.utils.translation import gettext as _

from agentenkit import access
from agentenkit.definitions.context import User
from agentenkit.definitions.policy import policy
from agentenkit.feed.entries import Entry
from agentenkit.models import Pause, Run, Step, Thread, ToolCall, Worker, queries
from agentenkit.transitions import message_queue

NAMED_APPROVERS = 3

Phase = Literal[
    "idle",
    "queued",
    "no_worker",
    "thinking",
    "tool",
    "waiting",
    "stopping",
    "stopped",
    "failed",
    "paused",
    "handed_over",
]


@dataclass(slots=True)
class Pending:
    """A call that waits for a person, an event or a page."""

    call: ToolCall
    can_respond: bool
    # For whom or what it waits.
    label: str


@dataclass(slots=True)
class Status:
    # With its title, usage, shared state and latest root `run`.
    thread: Thread
    phase: Phase
    label: str
    detail: str
    pending: list[Pending]
    # The messages that wait for their turn. Each entry has the id of its run.
    queued: list[Entry] = field(default_factory=list)


def status_of(thread: Thread, user: User, *, thorough: bool = True) -> Status:
    """With `thorough`, it also checks for a live worker, a paused agent, and a model call that waits to be retried."""
    run, queued = thread.run, _queued(thread)
    if thread.handed_over:
        return Status(thread, "handed_over", _who_answers(thread), "", [])
    if thorough and not (run and run.active) and (Pause.Kind.AGENT, thread.agent) in queries.pauses():
        return Status(thread, "paused", _("This assistant is paused"), _("Please try again later."), [], queued)
    calls = _open_calls(thread) if run and run.active and run.started_at and not _root_run_streams(thread) else []
    waits = [call for call in calls if call.status == ToolCall.Status.WAITING]
    pending = [pending_of(call, user) for call in waits if call.reason != ToolCall.Reason.SUBAGENT]
    phase, label, detail = _activity(run, calls, pending, thorough)
    if phase in ("thinking", "tool") and _is_retrying(thread, may_query=thorough and phase == "thinking"):
        label, detail = _("Trying again"), _("The model's last attempt failed.")
    return Status(thread, phase, label, detail, pending, queued)


def _is_retrying(thread: Thread, *, may_query: bool) -> bool:
    """Between two attempts nothing streams, and only the last step tells."""
    if thread.live or not may_query:
        return any("attempt" in draft for draft in thread.live.values())
    last = Step.objects.filter(run=thread.run_id).order_by("seq").values_list("status", "attempt").last()
    return last is not None and (last[0] == Step.Status.FAILED or (last[0] == Step.Status.RUNNING and last[1] > 1))


def _queued(thread: Thread) -> list[Entry]:
    runs = message_queue.runs_of(thread) if thread.queued_messages else ()
    messages = {str(run.pk): run.scheduled_message() for run in runs}
    return [Entry(key, "text", each.role, each.text, "", key, message=each) for key, each in messages.items()]


def _who_answers(thread: Thread) -> str:
    if thread.operator is None:
        return _("Waiting for a person")
    name = policy().operator_name(thread.operator)
    return _("You are talking to %s") % name if name else _("You are talking to a person")


def still_running(status: Status) -> Status:
    """For a snapshot that comes before the run's last event, since a client may stop reading at a finished status."""
    thread = copy(status.thread)
    if run := copy(thread.run):
        run.status, run.ended_at, run.error, run.error_code = Run.Status.RUNNING, None, "", ""
        thread.run = run
    return Status(thread, "thinking", _("Thinking"), "", [], status.queued)


def _root_run_streams(thread: Thread) -> bool:
    # A root run calls the model only when all of its calls have results.
    return any(not draft["parent"] for draft in thread.live.values())


def _open_calls(thread: Thread) -> list[ToolCall]:
    calls = queries.open_calls(thread=thread.pk)
    for call in calls:
        call.thread = thread
        if thread.run and call.run_id == thread.run.pk:
            call.run = thread.run
    return calls


def _activity(run: Run | None, calls: list[ToolCall], pending: list[Pending], thorough: bool) -> tuple[Phase, str, str]:
    if run is None or run.status == Run.Status.COMPLETED:
        return "idle", "", ""
    if run.status == Run.Status.FAILED:
        return "failed", _("Failed"), run.error
    if run.status == Run.Status.CANCELLED:
        return "stopped", _("Stopped"), ""
    if thorough and not (pending and run.status == Run.Status.WAITING) and not Worker.alive().exists():
        return "no_worker", _("No worker is running"), _("Your message is saved, and will be answered when one starts.")
    if run.stop_requested:
        return "stopping", _("Stopping"), ""
    if hold := run.hold or (run.background and run.suspended and not pending and _hold_of_subagent(run)):
        return "queued", str(Run.Hold(hold).label), ""
    if run.status == Run.Status.QUEUED:
        return "queued", _("Queued"), ""
    if pending:
        return "waiting", pending[0].label, pending[0].call.label
    if calls:
        return "tool", _("Using a tool"), ", ".join(dict.fromkeys(call.label for call in calls))
    return "thinking", _("Thinking"), ""


def _hold_of_subagent(run: Run) -> str | None:
    return Run.objects.filter(thread=run.thread_id, root=run).exclude(hold="").values_list("hold", flat=True).first()


def pending_of(call: ToolCall, user: User) -> Pending:
    if call.reason == ToolCall.Reason.EVENT:
        return Pending(call, False, _("Waiting for a reply"))
    if call.reason == ToolCall.Reason.BROWSER:
        return Pending(call, False, _("Waiting for the page"))
    # As in `actions.respond`: a lock does not hold up an approver who has a permission.
    if call.thread.locked and not call.permission:
        return Pending(call, False, _("Waiting until the conversation is unlocked"))
    if access.can_respond(user, call):
        approval = call.reason == ToolCall.Reason.APPROVAL
        return Pending(call, True, _("Waiting for your approval") if approval else _("Waiting for your answer"))
    return Pending(call, False, _("Waiting for %s") % _describe_approvers(call, user))


def _describe_approvers(call: ToolCall, user: User) -> str:
    if call.for_owner:
        return _("the conversation's owner")
    if not call.permission:
        return _("an operator")
    # Full names only, and not to visitors: a user name would help to guess a login.
    people = list(access.approvers(call).order_by("pk")[: NAMED_APPROVERS + 1]) if user.is_authenticated else []
    names = [person.get_full_name() if hasattr(person, "get_full_name") else "" for person in people]
    if 0 < len(names) <= NAMED_APPROVERS and all(names):
        return _(" or ").join(names)
    app, _dot, codename = call.permission.partition(".")
    named = Permission.objects.filter(content_type__app_label=app, codename=codename).values_list("name", flat=True)
    return _("someone with the permission “%s”") % (named.first() or call.permission)
