"""A person answers a card: an approval, a question, or an interrupted call."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.utils.translation import gettext as _

from agentenkit import access
from agentenkit.actions import questions, run_checks
from agentenkit.conf import config
from agentenkit.context import approval_review, lineage, previews, tool_checks
from agentenkit.context.approval_review import Review
from agentenkit.context.available_tools import available_tools
from agentenkit.context.previews import StoredPreview
from agentenkit.context.run_context import Context, load_requester
from agentenkit.db import is_transient
from agentenkit.db.routers import on_primary
from agentenkit.definitions.argument_defaults import with_defaults
from agentenkit.definitions.context import User
from agentenkit.definitions.spellings import has_inexact_number, with_exact_decimals
from agentenkit.definitions.tools import Tool
from agentenkit.errors import Refused
from agentenkit.models import AuditRecord, Thread, ToolCall
from agentenkit.models.run import OVER_MCP
from agentenkit.telemetry import logs
from agentenkit.transitions import calls, flags, runs
from agentenkit.transitions.audit import audit
from agentenkit.transitions.change import lock_thread
from agentenkit.utils import values


@on_primary()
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
    by_token: bool = False,
) -> ToolCall:
    """Answer a call and return it. It still waits if, after an edit or a deploy, it needs another approval.

    `payload` answers a question: its text or choice, or its form's data. `seen` is the call's `seq` on the card that
    was shown. An `operator` may reject any card, and answer those that need no permission.
    """
    call = answerable_call(user, call_id, approved=approved, thread_id=thread_id, seen=seen, operator=operator)
    reason = run_checks.checked_text(reason, required=False)
    answer = review = edited = preview = None
    has_new_preview = False
    if approved:
        if by_token:
            _refuse_the_clients_word(user, call)
        tool_checks.check_requester(call.run, call.thread, load_requester(call.run))
        if seen is None:
            _require_version_if_ambiguous(user, call, arguments)
        if arguments is not None and _is_edit(call, given := _read_arguments(call, arguments)):
            edited, (review, preview, has_new_preview) = given, _review_edit(call, given)
        elif call.reason == ToolCall.Reason.QUESTION:
            answer = questions.checked_answer(call, payload)
        else:
            review = _review_unedited(call)
    # If the call now needs no permission, keep the old one, so that its approvers decide if it is interrupted.
    permission = (review and review.permission) or call.permission
    may_approve = permission == call.permission or access.can_respond(
        user, approval_review.with_permission(call, permission, edited)
    )

    with lock_thread(call.thread_id) as change:
        # Refuse if the call has changed since the checks above.
        if not ToolCall.objects.filter(pk=call.pk, seq=call.seq).exists():
            raise _changed_error()
        if not (operator or call.permission):
            run_checks.check_unlocked(change.thread)
        if edited is not None:
            audit("edited", user, call=call, before=call.arguments, after=edited)
            change.update(call, edited_arguments=edited)
            flags.add(change, Thread.Flag.EDITED)
        if preview:
            change.update(call, **preview.fields())
        if review and (review.has_new_defaults or has_new_preview or not may_approve):
            calls.reopen_approval(change, call, permission=permission, defaults=review.defaults)
            runs.resume_if_answered(change, call.run_id)
            return call
        if review:
            change.update(call, permission=permission, defaults=review.defaults)
        calls.decide(change, call, user, approved=approved, reason=reason, answer=answer)
    return call


def answerable_call(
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
    moderates = operator and access.can_moderate(user, call.thread_id)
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
        raise _changed_error()
    return call


def _refuse_the_clients_word(user: User, call: ToolCall) -> None:
    """An MCP client holds a token of its user, which `AUTHENTICATE` may accept on the other routes too."""
    if call.run.extra.get(OVER_MCP) and call.run.user_id == user.pk and not config().mcp_approve_by_token:
        raise Refused(_("This call came from another app. Log in to the site to answer it."), reason="forbidden")


def _read_arguments(call: ToolCall, arguments: Any) -> dict[str, Any]:
    given = tool_checks.clean_arguments(arguments)
    tool = tool_of(call) if has_inexact_number(given) else None
    return with_exact_decimals(given, tool.reading_schema) if tool else given


def _is_edit(call: ToolCall, given: dict[str, Any]) -> bool:
    """Passing a default that the card showed does not count as an edit."""
    shown = call.defaults or {}
    return not values.same(with_defaults(given, shown), with_defaults(call.arguments, shown))


def _require_version_if_ambiguous(user: User, call: ToolCall, arguments: Any) -> None:
    """Refuse an approval without a version if it could be meant for an earlier card of the same call."""
    records = list(AuditRecord.objects.filter(thread_id=call.thread_id, call_id=call.pk))
    cards = [record.content for record in records if record.action == "requested" and record.content]
    # Since the first card with these arguments, a deploy may have added a parameter, or the preview may have changed.
    same = [
        (card.get("defaults"), card.get("preview")) for card in cards if values.same(card["arguments"], call.arguments)
    ]
    if any(record.action == "approved" for record in records) or any(each != same[0] for each in same):
        raise Refused(_("This call was approved before. To approve it again, give its “version”."), reason="conflict")
    if arguments is None and _may_have_seen_other_arguments(user, call, cards):
        message = _("This call's arguments were edited. To approve it, give its “version” or its “arguments”.")
        raise Refused(message, reason="conflict")


def _may_have_seen_other_arguments(user: User, call: ToolCall, cards: list[dict[str, Any]]) -> bool:
    """Whether the user could have seen the call before it was edited, in the thread or as an approver."""
    if call.edited_arguments is None or call.decided_by_id == user.pk:
        return False
    if access.find_thread(user, call.thread_id):
        return True
    return any(
        access.can_respond(user, approval_review.with_permission(call, card["permission"], card["arguments"]))
        for card in cards
        if not values.same(card["arguments"], call.arguments)
    )


def _changed_error() -> Refused:
    return Refused(_("This was answered or changed in the meantime. Please look again."), reason="conflict")


def tool_of(call: ToolCall) -> Tool | None:
    """A call's tool as its agent has it now, for its schema."""
    with tool_in_context(call) as found:
        return found and found[0]


@contextmanager
def tool_in_context(call: ToolCall) -> Iterator[tuple[Tool, Context] | None]:
    """Yield the call's tool and context inside the agents' `around_step`, since a rule may depend on the tenant."""
    try:
        agents = lineage.for_call(call, call.thread)
    except LookupError:
        yield None
        return
    agent, ctx = agents[-1]
    with logs.about(call.run_id, call.run.root_id), lineage.around_step(agents):
        tool = agent.get_tool_for(ctx, call.asked) or available_tools(agent, ctx).get(call.name)
        yield (tool, ctx) if tool else None


def _review_edit(call: ToolCall, edited: dict[str, Any]) -> tuple[Review, StoredPreview, bool]:
    """The last item is whether the editor must see the new preview before the call runs."""
    if call.reason == ToolCall.Reason.APPROVAL:
        with tool_in_context(call) as found:
            if found:
                review = approval_review.review(*found, call, edited)
                for_approvers = bool(review.permission or call.permission)
                preview = previews.make(*found, review.arguments, for_approvers=for_approvers)
                differs = preview.digest != call.preview_digest
                return review, preview, differs and (preview.overwrites_unseen(call) or _is_out_of_date(*found, call))
    raise Refused(_("This call's arguments cannot be changed."), reason="invalid")


def _is_out_of_date(tool: Tool, ctx: Context, call: ToolCall) -> bool:
    """Whether the card's preview would differ even without the edit."""
    try:
        arguments = with_defaults(call.arguments, call.defaults or {})
        return previews.make(tool, ctx, arguments, for_approvers=False).digest != call.preview_digest
    except Refused:
        return True


def _review_unedited(call: ToolCall) -> Review | None:
    """None if the tool is unavailable or refuses the call. The worker repeats the check, and tells the model."""
    try:
        with tool_in_context(call) as found:
            return found and approval_review.review(*found, call)
    except Exception as error:
        if is_transient(error):
            raise
        return None
