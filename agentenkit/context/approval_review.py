"""Checks that an approval is still valid after a deploy changed the tool, its approval rule or the permissions."""

from copy import copy
from dataclasses import dataclass
from typing import Any

from django.contrib.auth import get_user_model

from agentenkit import access
from agentenkit.context import previews, tool_checks
from agentenkit.context.previews import StoredPreview
from agentenkit.context.run_context import Context
from agentenkit.definitions.argument_defaults import Defaults, unset_defaults, with_shown_defaults
from agentenkit.definitions.context import User
from agentenkit.definitions.schemas import Schema
from agentenkit.definitions.tools import Tool
from agentenkit.models import ToolCall


@dataclass(frozen=True, kw_only=True)
class Review:
    """The result of checking a stored call against the current definition of its tool."""

    # The arguments that the function would receive.
    arguments: dict[str, Any]
    # For `ToolCall.defaults`.
    defaults: dict[str, Any]
    # The tool has a new parameter whose default the approver has not seen.
    has_new_defaults: bool
    needs_approval: bool
    # Empty: the thread's user approves.
    permission: str


def review(tool: Tool, ctx: Context, call: ToolCall, edited: dict[str, Any] | None = None) -> Review:
    """Raises `Refused` for a call that must not run."""
    schema, given = Schema.of(tool.schema), call.arguments if edited is None else edited
    # A call that was never shown for approval uses the tool's current defaults.
    shown = call.defaults if call.reason else {}
    arguments = with_shown_defaults(schema, given, shown)
    needed = tool_checks.required_approval(tool, ctx, arguments)
    # A default counts as new only if the edited arguments also omit that parameter.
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
    """Whether the call may run now: it needs no approval, or its approver is still allowed to give it."""
    if not review.needs_approval:
        return True
    if call.reason not in (ToolCall.Reason.APPROVAL, ToolCall.Reason.INTERRUPTED) or review.has_new_defaults:
        return False
    approver = load_approver(call)
    if permission := review.permission or call.permission:
        return approver is not None and access.can_respond(approver, with_permission(call, permission))
    if approver is None:
        # An anonymous visitor's approval has no user. In any other run, the approver has been deleted.
        return call.run.account.startswith("address:")
    return access.can_respond(approver, call) or access.can_moderate(approver, call.thread_id)


def changed_preview(tool: Tool, ctx: Context, call: ToolCall, review: Review) -> StoredPreview | None:
    """The preview to ask with, if the call's card has another. A call that nobody is asked about has none."""
    if review.needs_approval or call.was_previewed:
        return previews.if_changed(tool, ctx, call, review.arguments, review.permission or call.permission)
    return None


def load_approver(call: ToolCall) -> User:
    return get_user_model()._base_manager.filter(pk=call.decided_by_id).first() if call.decided_by_id else None


def with_permission(call: ToolCall, permission: str, arguments: dict[str, Any] | None = None) -> ToolCall:
    """Return a modified copy of the call, to pass to the policy."""
    other = copy(call)
    other.permission = permission
    if arguments is not None:
        other.edited_arguments = arguments
    return other
