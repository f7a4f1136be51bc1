"""Who may read, write and start threads."""

import uuid
from collections.abc import Callable
from typing import Any

from django.contrib.auth.models import AnonymousUser
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from agentenkit.compat.django import is_combined, is_sliced
from agentenkit.db.compiled_querysets import among
from agentenkit.db.querysets import filterable
from agentenkit.db.routers import on_primary
from agentenkit.definitions.agents import Agent
from agentenkit.definitions.context import User
from agentenkit.definitions.policy import policy
from agentenkit.errors import Refused
from agentenkit.models import Thread, queries
from agentenkit.models.thread import load_subject


class Visitor(AnonymousUser):
    """Someone who is not logged in. `key` is stored in their session, and limits are counted by `address`."""

    def __init__(self, key: str = "", address: str = "") -> None:
        self.key = key
        self.address = address


def not_found() -> Refused:
    return Refused(_("This conversation does not exist, or is not yours to see."), reason="not_found")


def forbidden() -> Refused:
    return Refused(_("You are not allowed to do that."), reason="forbidden")


def as_uuid(value: object) -> uuid.UUID:
    """Parse an id from a client. A malformed id is refused as not found, like an unknown one."""
    try:
        return uuid.UUID(str(value))
    except ValueError:
        raise not_found() from None


def threads(user: User) -> QuerySet[Thread]:
    """Those that are listed for the user."""
    return _readable(user).filter(trial="")


@on_primary()
def _readable(user: User) -> QuerySet[Thread]:
    is_identified = user.is_active if user.is_authenticated else getattr(user, "key", "")
    found = policy().threads(user) if is_identified else Thread.objects.none()
    return filterable(found) if is_combined(found) or is_sliced(found) else found


def thread_finder(user: User, thread_id: object) -> Callable[[], Thread | None]:
    """A function that loads the thread if the user may read it. The policy's queryset is built once and reused."""
    pk = as_uuid(thread_id)
    allowed = among(_readable(user).filter(pk=pk))

    def find() -> Thread | None:
        thread = queries.thread_with_run.first(allowed, pk=pk)
        return None if thread and thread.trial and not _can_open_trial(user, thread) else thread

    return find


@on_primary()
def _can_open_trial(user: User, thread: Thread) -> bool:
    permission = thread.trial_setup.get("permission")
    is_own_chat = thread.trial == Thread.Trial.CHAT and thread.belongs_to(user)
    return is_own_chat and (not permission or user.has_perm(permission))


def find_thread(user: User, thread_id: object) -> Thread | None:
    return thread_finder(user, thread_id)()


def thread_exists(thread_id: object) -> bool:
    """Does not check access."""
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


def can_read_usage(user: User, thread: Thread) -> bool:
    return policy().can_read_usage(user, thread)


def can_upload(user: User, agent: type[Agent]) -> bool:
    return agent.uploads == "anyone" or (agent.uploads == "users" and user.is_authenticated)


def can_still_start(user: User, thread: Thread) -> bool:
    """Also true if the agent or the subject no longer exists, since the engine reports that itself."""
    agent, subject = thread.definition, load_subject(thread.subject)
    return agent is None or bool(thread.subject and subject is None) or can_start(user, agent, subject)
