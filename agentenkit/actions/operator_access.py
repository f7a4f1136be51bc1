"""What an operator may see and change: Django's permissions, within the threads of `Policy.moderated`."""

from collections.abc import Collection
from typing import TypeVar

from django.db.models import Model, QuerySet

from agentenkit import access
from agentenkit.compat.django import is_whole_table
from agentenkit.db.querysets import filterable
from agentenkit.db.routers import on_primary
from agentenkit.definitions.context import User
from agentenkit.definitions.policy import policy
from agentenkit.models import Thread

Row = TypeVar("Row", bound=Model)

DELETE = "agentenkit.delete_thread"


@on_primary()
def require(operator: User, *permissions: str) -> None:
    if not operator.has_perms(permissions):
        raise access.forbidden()


def sees_all(operator: User) -> bool:
    return is_whole_table(policy().moderated(operator))


def within(operator: User, rows: QuerySet[Row], thread: str = "thread") -> QuerySet[Row]:
    """The rows of the operator's threads. `thread` is the lookup from a row to its thread's id."""
    if is_whole_table(moderated := policy().moderated(operator)):
        return rows
    return rows.filter(**{f"{thread}__in": filterable(moderated).values("pk")})


def moderated_scopes(operator: User, scopes: Collection[str]) -> set[str]:
    """Those of the scopes that have threads, and whose threads the operator all moderates."""
    # A trial's thread may have no user, so a policy that goes by users would not cover it.
    threads = Thread.objects.filter(scope__in=scopes, trial="").exclude(scope="")
    theirs = within(operator, threads, "pk")
    others = threads.exclude(pk__in=theirs.values("pk"))
    return set(theirs.values_list("scope", flat=True).difference(others.values_list("scope")))


def thread_for(operator: User, thread_id: object, *permissions: str) -> Thread:
    require(operator, *permissions)
    if thread := within(operator, Thread.objects.filter(pk=access.as_uuid(thread_id)), "pk").first():
        return thread
    raise access.not_found()
