"""The questions that every interface asks, answered through the `Policy`."""

import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

from django.contrib.auth.models import AnonymousUser
from django.db import DEFAULT_DB_ALIAS
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from agentenkit.definitions.agents import Agent, registry
from agentenkit.definitions.context import User
from agentenkit.definitions.policy import MODERATE, READ_TRANSCRIPT, policy
from agentenkit.errors import Refused
from agentenkit.models import Thread, ToolCall
from agentenkit.models.call import FOR_PEOPLE
from agentenkit.models.prepared import Among, Prepared, uuid_slot
from agentenkit.models.querysets import filterable
from agentenkit.models.thread import BULKY, load_subject
from agentenkit.routers import on_primary

_thread = Prepared(lambda: Thread.objects.filter(pk=uuid_slot("pk")).select_related("run").defer(*BULKY))
_thread_key = Prepared(lambda: Thread.objects.filter(pk=uuid_slot("pk")).values_list("pk"))


class Visitor(AnonymousUser):
    """Someone who is not logged in, known by a key in their session, and limited by their address."""

    def __init__(self, key: str = "", address: str = "") -> None:
        self.key = key
        self.address = address


def not_found() -> Refused:
    return Refused(_("This conversation does not exist, or is not yours to see."), reason="not_found")


def forbidden() -> Refused:
    return Refused(_("You are not allowed to do that."), reason="forbidden")


def as_uuid(value: object) -> uuid.UUID:
    """An id from outside. A malformed one names nothing, like any other unknown id."""
    try:
        return uuid.UUID(str(value))
    except ValueError:
        raise not_found() from None


@on_primary()
def threads(user: User) -> QuerySet[Thread]:
    known = user.is_active if user.is_authenticated else getattr(user, "key", "")
    found = policy().threads(user) if known else Thread.objects.none()
    return filterable(found) if found.query.combinator or found.query.is_sliced else found


def thread_finder(user: User, thread_id: object) -> Callable[[], Thread | None]:
    """Asks the policy once. Each call runs its query again."""
    pk = as_uuid(thread_id)
    return partial(_thread.first, Among(threads(user).filter(pk=pk)), pk=pk)


def find_thread(user: User, thread_id: object) -> Thread | None:
    return thread_finder(user, thread_id)()


def thread_exists(thread_id: object) -> bool:
    """Whoever may see it."""
    return bool(_thread_key(pk=as_uuid(thread_id)))


def readable_thread(user: User, thread_id: object) -> Thread:
    if thread := find_thread(user, thread_id):
        return thread
    raise not_found()


def writable_thread(user: User, thread_id: object) -> Thread:
    thread = readable_thread(user, thread_id)
    if not can_write(user, thread):
        raise forbidden()
    return thread


@on_primary()
def can_write(user: User, thread: Thread) -> bool:
    return policy().can_write(user, thread)


@on_primary()
def can_start(user: User, agent: type[Agent], subject: Any = None) -> bool:
    return policy().can_start(user, agent, subject)


def agents(user: User, subject: Any = None) -> list[type[Agent]]:
    return [agent for agent in registry.values() if can_start(user, agent, subject)]


def can_upload(user: User, agent: type[Agent]) -> bool:
    return agent.uploads == "anyone" or (agent.uploads == "users" and user.is_authenticated)


@on_primary()
def is_operator(user: User) -> bool:
    return bool(user.is_authenticated and user.has_perm(MODERATE))


def _is_moderated_by(user: User, thread_id: uuid.UUID) -> bool:
    return filterable(policy().moderated(user)).filter(pk=thread_id).exists()


@on_primary()
def moderates(user: User, thread_id: uuid.UUID) -> bool:
    return is_operator(user) and _is_moderated_by(user, thread_id)


@on_primary()
def reads_transcript(user: User, thread_id: uuid.UUID) -> bool:
    return bool(user.has_perm(READ_TRANSCRIPT)) and _is_moderated_by(user, thread_id)


@on_primary()
def approvers(call: ToolCall) -> QuerySet[Any]:
    """Whatever the policy says, nobody gives a permission's approval to their own request."""
    found = policy().approvers(call).using(DEFAULT_DB_ALIAS)
    return found.exclude(pk=call.run.user_id) if call.permission and call.run.user_id is not None else found


def can_still_start(user: User, thread: Thread) -> bool:
    """An agent or a subject that is gone is for the engine to report."""
    agent, subject = thread.definition, load_subject(thread.subject)
    return agent is None or bool(thread.subject and subject is None) or can_start(user, agent, subject)


@on_primary()
def can_respond(user: User, call: ToolCall) -> bool:
    is_owner = call.for_owner and call.thread.belongs_to(user)
    if is_owner and not _owner_can_respond(user, call):
        return False
    if not user.is_authenticated:
        return is_owner
    if not (call.for_owner or call.permission or _is_moderated_by(user, call.thread_id)):
        return False
    return bool(user.is_active) and approvers(call).filter(pk=user.pk).exists()


def _owner_can_respond(user: User, call: ToolCall) -> bool:
    """Code may start an agent for a user who never could, and its cards are still theirs."""
    needs_access = call.run.had_access or not call.run.background
    return can_write(user, call.thread) and (not needs_access or can_still_start(user, call.thread))


@on_primary()
def inbox_candidates(user: User) -> QuerySet[ToolCall]:
    """The waiting calls that may be this user's to answer as an approver, oldest first. Ask `can_respond` of each."""
    waiting = ToolCall.objects.filter(status=ToolCall.Status.WAITING, reason__in=FOR_PEOPLE)
    needed = waiting.exclude(permission="").order_by().values_list("permission", flat=True).distinct()
    found = waiting.filter(permission__in=[name for name in needed if user.has_perm(name)]).exclude(run__user=user)
    if is_operator(user):
        found |= waiting.filter(permission="", thread__user=None, thread__visitor="")
    return policy().inbox(user, found).select_related("thread", "run", "run__user").order_by("created_at", "pk")
