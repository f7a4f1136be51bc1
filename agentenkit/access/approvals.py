"""Who may answer a call that waits."""

from typing import Any

from django.db import DEFAULT_DB_ALIAS
from django.db.models import QuerySet

from agentenkit.access.chats import can_still_start, can_write, find_thread
from agentenkit.access.operators import is_moderated_by, is_operator
from agentenkit.db.routers import on_primary
from agentenkit.definitions.context import User
from agentenkit.definitions.policy import policy
from agentenkit.models import ToolCall
from agentenkit.models.tool_call import HUMAN_WAIT_REASONS


@on_primary()
def approvers(call: ToolCall) -> QuerySet[Any]:
    """The policy's approvers. If the call needs a permission, the requester is always excluded."""
    found = policy().approvers(call).using(DEFAULT_DB_ALIAS)
    return found.exclude(pk=call.run.user_id) if call.permission and call.run.user_id is not None else found


@on_primary()
def can_respond(user: User, call: ToolCall) -> bool:
    is_owner = call.for_owner and call.thread.belongs_to(user)
    if is_owner and not _owner_can_respond(user, call):
        return False
    if not user.is_authenticated:
        return is_owner
    if not (call.for_owner or call.permission or is_moderated_by(user, call.thread_id)):
        return False
    return bool(user.is_active) and approvers(call).filter(pk=user.pk).exists()


def _owner_can_respond(user: User, call: ToolCall) -> bool:
    """If code started the run for a user who had no access to the agent, they may still answer its cards."""
    needs_access = call.run.had_access or not call.run.background
    if needs_access and not can_still_start(user, call.thread):
        return False
    return can_write(user, call.thread) and find_thread(user, call.thread_id) is not None


@on_primary()
def inbox_candidates(user: User) -> QuerySet[ToolCall]:
    """The waiting calls that this user might approve, oldest first. Check each with `can_respond`."""
    waiting = ToolCall.objects.filter(status=ToolCall.Status.WAITING, reason__in=HUMAN_WAIT_REASONS)
    needed = waiting.exclude(permission="").order_by().values_list("permission", flat=True).distinct()
    found = waiting.filter(permission__in=[name for name in needed if user.has_perm(name)]).exclude(run__user=user)
    if is_operator(user):
        found |= waiting.filter(permission="", thread__user=None, thread__visitor="")
    return policy().inbox(user, found).select_related("thread", "run", "run__user").order_by("created_at", "pk")
