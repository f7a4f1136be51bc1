"""A person answers a card: an approval, a question, or an interrupted call."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

from django.utils.translation import gettext as _

from agentenkit import access, values
from agentenkit.actions import admission, questions
from agentenkit.context import lineage, vetting
from agentenkit.context.run_context import Context
from agentenkit.context.toolbox import toolbox
from agentenkit.definitions.context import User
from agentenkit.definitions.tools import Tool
from agentenkit.errors import Refused
from agentenkit.models import AuditRecord, ToolCall
from agentenkit.transitions import calls, runs
from agentenkit.transitions.audit import audit
from agentenkit.transitions.change import changing


def respond(
    user: User,
    call_id: object,
    *,
    approved: bool,
    arguments: Any = None,
    reason: str = "",
    payload: Any = None,
    thread_id: object = None,
    seen: int | None = None,
    operator: bool = False,
) -> ToolCall:
    """Gives the call, which still waits if edited `arguments` need somebody else's approval.

    `payload` answers a question: its text or choice, or its form's data. `seen` is the call's `seq` on the card that
    was shown. An `operator` may reject any card, and answer those that need no permission.
    """
    call = answerable(user, call_id, approved=approved, thread_id=thread_id, seen=seen, operator=operator)
    if approved and seen is None and arguments is None and _may_have_seen_others(user, call):
        message = _("This call's arguments were edited. To approve it, give its “version” or its “arguments”.")
        raise Refused(message, reason="conflict")
    reason = admission.checked_text(reason, required=False)
    answer = questions.checked_answer(call, payload) if approved and call.reason == ToolCall.Reason.QUESTION else None
    edit = _edit(user, call, arguments) if approved and arguments is not None else None

    with changing(call.thread_id) as change:
        # What was checked above must be what is approved.
        if not ToolCall.objects.filter(pk=call.pk, seq=call.seq).exists():
            raise _changed()
        if not (operator or call.permission):
            admission.check_unlocked(change.thread)
        if edit:
            edited, permission, settled = edit
            audit("edited", user, call=call, before=call.arguments, after=edited)
            change.update(call, edited_arguments=edited, permission=permission)
            if not settled:
                calls.wait(change, call, ToolCall.Reason.APPROVAL, call.patience)
                runs.resume_if_answered(change, call.run_id)
                return call
        calls.decide(change, call, user, approved=approved, reason=reason, answer=answer)
    return call


def answerable(
    user: User,
    call_id: object,
    *,
    approved: bool = True,
    thread_id: object = None,
    seen: int | None = None,
    operator: bool = False,
) -> ToolCall:
    """The call, if `respond` would take an answer to it from this user."""
    call = ToolCall.objects.select_related("thread", "run").filter(pk=access.as_uuid(call_id)).first()
    if call is None or (thread_id is not None and call.thread_id != access.as_uuid(thread_id)):
        raise access.not_found()
    moderates = operator and access.moderates(user, call.thread_id)
    entitled = (moderates and not (approved and call.permission)) or access.can_respond(user, call)
    if not (entitled or moderates):
        access.readable_thread(user, call.thread_id)
    if not call.waits_for_person:
        raise Refused(_("This has already been answered, or no longer needs an answer."), reason="conflict")
    if not entitled:
        raise Refused(_("This is for someone else to answer."), reason="forbidden")
    if call.overdue:
        raise Refused(_("The time to answer this has run out."), reason="conflict")
    if seen is not None and seen != call.seq:
        raise _changed()
    return call


def _may_have_seen_others(user: User, call: ToolCall) -> bool:
    """Whether they could be shown the call before an edit: in the thread, or as someone who was asked."""
    if call.edited_arguments is None or call.decided_by_id == user.pk:
        return False
    if access.find_thread(user, call.thread_id):
        return True
    asked = AuditRecord.objects.filter(thread_id=call.thread_id, call_id=call.pk, action="requested")
    return any(
        access.can_respond(user, _as_if(call, card["arguments"], card["permission"]))
        for card in asked.values_list("content", flat=True)
        if card and not values.same(card["arguments"], call.arguments)
    )


def _as_if(call: ToolCall, arguments: dict[str, Any], permission: str) -> ToolCall:
    other = copy(call)
    other.edited_arguments, other.permission = arguments, permission
    return other


def _changed() -> Refused:
    return Refused(_("This was answered or changed in the meantime. Please look again."), reason="conflict")


def tool_of(call: ToolCall) -> Tool | None:
    """A call's tool as its agent has it now, for its schema."""
    with _as_in_its_run(call) as found:
        return found and found[0]


@contextmanager
def _as_in_its_run(call: ToolCall) -> Iterator[tuple[Tool, Context] | None]:
    """Inside every `around_step` that the engine enters, since a rule may depend on the tenant."""
    try:
        agents = lineage.of_call(call, call.thread)
    except LookupError:
        yield None
        return
    agent, ctx = agents[-1]
    with lineage.around_step(agents):
        tool = agent.get_tool_for(ctx, call.asked) or toolbox(agent, ctx).get(call.name)
        yield (tool, ctx) if tool else None


def _edit(user: User, call: ToolCall, arguments: Any) -> tuple[dict[str, Any], str, bool] | None:
    """Put edited arguments through the tool's rule again: (them, the permission they need, whether `user` suffices)."""
    arguments = vetting.as_arguments(arguments)
    if values.same(arguments, call.arguments):
        return None
    needed = None
    if call.reason == ToolCall.Reason.APPROVAL:
        with _as_in_its_run(call) as found:
            needed = found and vetting.approval_for(*found, arguments)
    if needed is None:
        raise Refused(_("This call's arguments cannot be changed."), reason="invalid")
    # Whoever could approve the call may approve one that needs less. It stays theirs, should it be interrupted.
    if isinstance(needed, bool) or needed == call.permission:
        return arguments, call.permission, True
    return arguments, needed, access.can_respond(user, _as_if(call, arguments, needed))
