from typing import TYPE_CHECKING, Any, cast

from django.apps import apps
from django.conf import settings
from django.db.models import QuerySet
from django.utils.module_loading import import_string

from agentenkit.conf import config
from agentenkit.definitions.context import User

if TYPE_CHECKING:
    from agentenkit.definitions.agents import Agent
    from agentenkit.models import Thread, ToolCall

MODERATE = "agentenkit.moderate_thread"
READ_TRANSCRIPT = "agentenkit.read_transcript"


class Policy:
    """Who may do what. Name a subclass in `AGENTENKIT["POLICY"]`. A visitor is an AnonymousUser with a `key`."""

    def can_start(self, user: User, agent: type["Agent"], subject: Any) -> bool:
        if agent.access == "anyone":
            return True
        if not (agent.access and user.is_authenticated and user.is_active):
            return False
        if agent.access == "staff":
            return bool(user.is_staff)
        return agent.access == "users" or bool(user.has_perm(agent.access))

    def threads(self, user: User) -> QuerySet["Thread"]:
        """The threads that a user may read."""
        threads: QuerySet[Thread] = apps.get_model("agentenkit", "Thread").objects.all()
        return threads.filter(user=user) if user.is_authenticated else threads.filter(visitor=user.key)

    def can_write(self, user: User, thread: "Thread") -> bool:
        """Whether a user who may read the thread may also send, stop, rename and delete."""
        return thread.belongs_to(user)

    def can_read_usage(self, user: User, thread: "Thread") -> bool:
        """Whether a user who may read the thread may also get its tokens and cost from the JSON API."""
        return True

    def approvers(self, call: "ToolCall") -> QuerySet[Any]:
        """Who may answer a waiting call. Where it needs a permission, the requester is taken out afterwards."""
        if call.for_owner:
            users: QuerySet[Any] = apps.get_model(settings.AUTH_USER_MODEL)._default_manager.all()
            return users.none() if call.thread.user_id is None else users.filter(pk=call.thread.user_id)
        return users_with_permission(call.permission or MODERATE)

    def inbox(self, user: User, calls: QuerySet["ToolCall"]) -> QuerySet["ToolCall"]:
        """Narrow the calls about which a user's inbox asks `approvers`. It saves time, and grants nothing."""
        return calls

    def moderated(self, user: User) -> QuerySet["Thread"]:
        """The threads that an operator sees in the admin, as far as their Django permissions go."""
        return apps.get_model("agentenkit", "Thread").objects.all()

    def operator_name(self, user: User) -> str:
        """What an operator is called in the chat, or "" for no name. A user name would help to guess a login."""
        return str(user.get_full_name()) if hasattr(user, "get_full_name") else ""

    def admit(self, user: User, agent: type["Agent"], scope: str) -> None:
        """Raise `Refused("…", reason="…")` to keep a run from starting, whether a person or code asks."""


def users_with_permission(permission: str) -> QuerySet[Any]:
    from django.contrib import auth

    found = auth.get_user_model()._default_manager.none()
    # A custom user model need not have the field, and then everyone is active.
    is_active = any(field.name == "is_active" for field in found.model._meta.fields) or None
    for backend in auth.get_backends():
        if hasattr(backend, "with_perm"):
            found |= backend.with_perm(permission, is_active=is_active)
    return found


def policy() -> Policy:
    return cast("Policy", import_string(config().policy)())
