"""Whether an approval still covers a call, after a deploy that changed the tool, its rule or who may approve."""

from copy import copy
from dataclasses import dataclass
from typing import Any

from django.contrib.auth import get_user_model

from agentenkit import access
from agentenkit.context import tool_checks
from agentenkit.context.run_context import Context
from agentenkit.definitions.defaults import Defaults, unset_defaults, with_shown_defaults
from agentenkit.definitions.schemas import Schema
from agentenkit.definitions.tools import Tool
from agentenkit.models import ToolCall


@dataclass(frozen=True, kw_only=True)
class Review:
    """A stored call, held against its tool as it is now."""

    # What the function would be given.
    arguments: dict[str, Any]
    # For `ToolCall.defaults`.
    defaults: dict[str, Any]
    # The tool has gained a parameter that no card has shown.
    has_new_defaults: bool
    needs_approval: bool
    # Empty: the thread's user approves.
    permission: str


def review(tool: Tool, ctx: Context, call: ToolCall, edited: dict[str, Any] | None = None) -> Review:
    """Raises `Refused` for a call that must not run."""
    schema, given = Schema.of(tool.schema), call.arguments if edited is None else edited
    # A call that never had a card takes the tool's defaults as they are now.
    shown = call.defaults if call.reason else {}
    arguments = with_shown_defaults(schema, given, shown)
    needed = tool_checks.approval_for(tool, ctx, arguments)
    # Only a parameter that the edit, too, leaves out.
    current = Defaults(schema, given).found
    new = current.keys() & Defaults(schema, call.arguments).found.keys() - (call.defaults or {}).keys()
    return Review(
        arguments=arguments,
        defaults=current | unset_defaults(given, shown or {}),
        has_new_defaults=bool(needed and new and call.defaults is not None),
        needs_approval=bool(needed),
        permission=needed if isinstance(needed, str) else "",
    )


def is_approved(call: ToolCall, review: Review) -> bool:
    """For a call that is about to run."""
    if not review.needs_approval:
        return True
    if call.reason not in (ToolCall.Reason.APPROVAL, ToolCall.Reason.INTERRUPTED) or review.has_new_defaults:
        return False
    approver = get_user_model()._base_manager.filter(pk=call.decided_by_id).first() if call.decided_by_id else None
    if permission := review.permission or call.permission:
        return approver is not None and access.can_respond(approver, with_permission(call, permission))
    if approver is None:
        # A visitor's approval names nobody. In anyone else's run, the approver was deleted.
        return call.run.account.startswith("address:")
    return access.can_respond(approver, call) or access.can_moderate(approver, call.thread_id)


def with_permission(call: ToolCall, permission: str, arguments: dict[str, Any] | None = None) -> ToolCall:
    """A copy to ask the policy about."""
    other = copy(call)
    other.permission = permission
    if arguments is not None:
        other.edited_arguments = arguments
    return other
