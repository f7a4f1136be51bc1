"""Works out which rows anybody may find, by calling `get_queryset` for every kind of user that it tells apart."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import reduce
from operator import or_
from typing import Any, NoReturn

from django.conf import settings
from django.contrib.auth.models import AnonymousUser
from django.core.exceptions import EmptyResultSet
from django.db.models import Expression, Field, OuterRef, Q, QuerySet, Subquery
from django.db.models.lookups import IsNull
from django.utils import translation

from agentenkit.contrib.knowledge.base import Knowledge
from agentenkit.db.querysets import distinct_rows, sql_of, without_conditions

FLAGS = ("is_active", "is_anonymous", "is_authenticated", "is_staff", "is_superuser")
# Only what is never None, since a stand-in cannot tell that it was compared with `is`.
VALUES = ("pk", "id", "username")
MAX_KINDS = 32


class DependsOnUser(BaseException):
    """Not an `Exception`, so that the host's code does not catch it."""


def _refuse(*args: object, **kwargs: object) -> NoReturn:
    raise DependsOnUser


class Unknown(Expression):
    """What a stand-in becomes in a filter."""

    as_sql = _refuse


class StandIn:
    """It can be a filter's value, and has the given attributes. Any other use raises."""

    def __init__(self, attributes: Mapping[str, Any] = {}, flags: Any = None) -> None:
        self.known = {"resolve_expression": lambda *args, **kwargs: Unknown(Field()), **attributes}, flags

    def __getattribute__(self, name: str) -> Any:
        attributes, flags = object.__getattribute__(self, "known")
        if flags and name in FLAGS:
            return flags(name)
        return attributes[name] if name in attributes else _refuse()

    __eq__ = __hash__ = __repr__ = _refuse


class Value(StandIn):
    __bool__ = _refuse


def _user(answers: dict[str, bool]) -> StandIn:
    """One who answers yes-or-no questions from `answers`, and new ones with no."""

    def answer(question: str, obj: Any = None) -> bool:
        return answers.setdefault(question, False) if obj is None else _refuse()

    attributes = {"has_perm": answer, "get_username": Value, "groups": Value({"all": Value})}
    return StandIn(attributes | dict.fromkeys(VALUES, Value()), answer)


def _querysets(knowledge: Knowledge) -> Iterator[QuerySet[Any]]:
    for nobody in (None, AnonymousUser()):
        # Code that does not expect such a user finds nothing for one.
        with suppress(AttributeError, TypeError, ValueError):
            yield knowledge.get_queryset(nobody)
    untried: list[dict[str, bool]] = [{}]
    for _ in range(MAX_KINDS):
        known = len(answers := untried.pop())
        yield without_conditions(knowledge.get_queryset(_user(answers)), DependsOnUser)
        asked = list(answers.items())
        untried += [dict(asked[:at]) | {asked[at][0]: True} for at in range(known, len(asked))]
        if not untried:
            return
    raise DependsOnUser


def _compiled(knowledge: Knowledge) -> Iterator[tuple[str, QuerySet[Any]]]:
    """The querysets that may have rows, each with its SQL."""
    for rows in map(distinct_rows, _querysets(knowledge)):
        with suppress(EmptyResultSet):
            sql, params = sql_of(rows.order_by().values("pk"))
            yield f"{sql} {[str(each) for each in params]}", rows


def _timeless(statements: Iterable[str]) -> set[str]:
    return {re.sub(r"\d{4}-\d\d-\d\d \d\d:[\d:.]+", "", each) for each in statements}


def _other_language() -> str | None:
    own = (translation.get_language() or "").partition("-")[0]
    return next((code for code, _name in settings.LANGUAGES if code.partition("-")[0] != own), None)


def findable_rows(knowledge: Knowledge) -> QuerySet[Any]:
    """Every row, if that cannot be told, or depends on something that only a request or run has."""
    everything = knowledge.model._base_manager.all()
    try:
        found = dict(_compiled(knowledge))
        with translation.override(_other_language() or translation.get_language()):
            depends_on_language = _timeless(found) != _timeless(dict(_compiled(knowledge)))
    except (DependsOnUser, Exception):
        return everything
    if depends_on_language or not found:
        return everything
    # Not EXISTS, for which PostgreSQL may read the whole table for each page of it.
    same = (rows.filter(pk=OuterRef("pk")).order_by().values("pk")[:1] for rows in found.values())
    return everything.filter(reduce(or_, (Q(IsNull(Subquery(each), False)) for each in same)))
