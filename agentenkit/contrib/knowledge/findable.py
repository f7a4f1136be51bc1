"""Works out which rows anybody may find, by calling `get_queryset` for every kind of user that it tells apart."""

from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from operator import or_
from typing import Any, NoReturn

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.query import EmptyQuerySet

from agentenkit.contrib.knowledge.base import Knowledge
from agentenkit.db.querysets import distinct_rows

FLAGS = {"is_active", "is_anonymous", "is_authenticated", "is_staff", "is_superuser"}
MAX_KINDS = 32


class DependsOnUser(BaseException):
    """Not an `Exception`, so that the host's code does not catch it."""


def _refuse(*args: object) -> NoReturn:
    raise DependsOnUser


class StandIn:
    """A user who answers yes-or-no questions from `answers`, and new ones with no. Any other use raises."""

    def __init__(self, answers: dict[str, bool]) -> None:
        self.answer = lambda question: answers.setdefault(question, False)

    def __getattribute__(self, name: str) -> Any:
        answer = object.__getattribute__(self, "answer")
        if name == "has_perm":
            return lambda permission, obj=None: answer(permission) if obj is None else _refuse()
        return answer(name) if name in FLAGS else _refuse()

    __eq__ = __hash__ = __repr__ = _refuse


def _querysets(knowledge: Knowledge) -> Iterator[QuerySet[Any]]:
    # Code that does not expect a run without a user finds nothing for one.
    with suppress(AttributeError, TypeError):
        yield knowledge.get_queryset(None)
    untried: list[dict[str, bool]] = [{}]
    for _ in range(MAX_KINDS):
        known = len(answers := untried.pop())
        yield knowledge.get_queryset(StandIn(answers))
        asked = list(answers.items())
        untried += [dict(asked[:at]) | {asked[at][0]: True} for at in range(known, len(asked))]
        if not untried:
            return
    raise DependsOnUser


def findable_rows(knowledge: Knowledge) -> QuerySet[Any]:
    """Every row, if it depends on who the user is, or on something that only a request or run has."""
    everything = knowledge.model._base_manager.all()
    try:
        found = [distinct_rows(rows) for rows in _querysets(knowledge) if not isinstance(rows, EmptyQuerySet)]
    except (DependsOnUser, Exception):
        return everything
    if not found:
        return everything
    return everything.filter(reduce(or_, (Q(Exists(rows.filter(pk=OuterRef("pk")))) for rows in found)))
