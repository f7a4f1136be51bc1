"""Who may read, write and start threads."""

import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

from django.contrib.auth.models import AnonymousUser
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from agentenkit.compat.django import is_combined, is_sliced
from agentenkit.db.prepared import among
from agentenkit.db.querysets import filterable
from agentenkit.db.routers import on_primary
from agentenkit.definitions.agents import Agent, registry
from agentenkit.definitions.context import User
from agentenkit.definitions.policy import policy
from agentenkit.errors import Refused
from agentenkit.models import Thread, queries
from agentenkit.models.thread import load_subject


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
    return filterable(found) if is_combined(found) or is_sliced(found) else found


def thread_finder(user: User, thread_id: object) -> Callable[[], Thread | None]:
    """Asks the policy once. Each call runs its query again."""
    pk = as_uuid(thread_id)
    return partial(queries.thread_with_run.first, among(threads(user).filter(pk=pk)), pk=pk)


def find_thread(user: User, thread_id: object) -> Thread | None:
    return thread_finder(user, thread_id)()


def thread_exists(thread_id: object) -> bool:
    """Whoever may see it."""
    return bool(queries.thread(pk=as_uuid(thread_id)))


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


def can_still_start(user: User, thread: Thread) -> bool:
    """An agent or a subject that is gone is for the engine to report."""
    agent, subject = thread.definition, load_subject(thread.subject)
    return agent is None or bool(thread.subject and subject is None) or can_start(user, agent, subject)
