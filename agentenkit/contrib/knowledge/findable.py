"""Works out which rows anybody may find, by calling `get_queryset` for every kind of user that it tells apart."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, reduce
from operator import or_
from typing import Any, NoReturn

from django.apps import apps
from django.conf import settings
from django.contrib.auth.models import AnonymousUser
from django.core.exceptions import EmptyResultSet
from django.db import Error
from django.db.models import BooleanField, Expression, Field, OuterRef, Q, QuerySet, Subquery
from django.db.models.lookups import IsNull
from django.utils import translation

from agentenkit.contrib.knowledge.base import Knowledge
from agentenkit.db.querysets import distinct_rows, sql_of, without_conditions

logger = logging.getLogger(__name__)

FLAGS = ("is_active", "is_anonymous", "is_authenticated", "is_staff", "is_superuser")
# These exist, and neither they nor their results are None.
CERTAIN = re.compile(r"\.(pk|id|username|get_username|groups|has_perm|all|filter|exclude|exists|values|values_list)$")
# Whoever calls these may catch their DoesNotExist.
RAISING = ("get", "earliest", "latest")
MAX_KINDS = 128
FEW_LANGUAGES = 10
# The answers of one kind of user to the yes-or-no questions that `get_queryset` asks. A new one is answered with no.
Answers = dict[str, bool]


class DependsOnUser(BaseException):
    """Not an `Exception`, so that the host's code does not catch it."""


def _refuse(*args: object, **kwargs: object) -> NoReturn:
    raise DependsOnUser


class Unknown(Expression):
    """What a stand-in becomes in a filter."""

    as_sql = _refuse


class StandIn:
    """A user, or anything that is read from one, such as `user.profile.teams.all()`.

    It can be a filter's value. Whether it is missing, None, true or equal to something is a question.
    Other uses raise.
    """

    def __init__(self, path: str, answers: Answers) -> None:
        self.state = path, answers

    def __getattribute__(self, name: str) -> Any:
        if name == "resolve_expression":
            return lambda *args, **kwargs: Unknown(Field())
        if name.startswith("__") or name in RAISING:
            _refuse()
        if name in FLAGS or name in _boolean_fields():
            return _ask(self, f".{name}")
        is_certain = bool(CERTAIN.match(step := f".{name}"))
        if not is_certain and _ask(self, f"{step} is missing"):
            raise _missing()(name)
        return _read(self, step, is_certain)

    def __call__(self, *args: object, **kwargs: object) -> Any:
        given = [*map(_name, args), *(f"{key}={_name(each)}" for key, each in kwargs.items())]
        return _read(self, f"({given})", bool(CERTAIN.search(_name(self))))

    def __bool__(self) -> bool:
        return _name(self) == "user" or _ask(self, " is true")

    def __eq__(self, other: object) -> bool:
        return _ask(self, f" == {_name(other)}")

    def __contains__(self, other: object) -> bool:
        return _ask(self, f" has {_name(other)}")

    __hash__ = __repr__ = _refuse


def _state(value: object) -> tuple[str, Answers]:
    return object.__getattribute__(value, "state")  # type: ignore[no-any-return]


def _name(value: object) -> str:
    return _state(value)[0] if type(value) is StandIn else repr(value)


def _ask(value: StandIn, question: str) -> bool:
    path, answers = _state(value)
    return answers.setdefault(path + question, False)


def _read(value: StandIn, step: str, is_certain: bool) -> StandIn | None:
    path, answers = _state(value)
    # A stand-in cannot tell that it was compared with `is`, so None itself is tried.
    is_none = not is_certain and _ask(value, f"{step} is None")
    return None if is_none else StandIn(path + step, answers)


@cache
def _boolean_fields() -> set[str]:
    """Real booleans, which may be compared with `is`. Other models' too, such as a profile's."""
    fields = (each for model in apps.get_models() for each in model._meta.fields if isinstance(each, BooleanField))
    return {each.name for each in fields if not each.null and each.name.startswith(("is_", "can_", "has_"))}


@cache
def _missing() -> type[Exception]:
    """What `hasattr` catches, and so does `except Profile.DoesNotExist` for any model."""
    models: list[Any] = apps.get_models()
    errors = sorted({model.DoesNotExist for model in models}, key=lambda each: -len(each.__mro__))
    return type("Missing", (*errors, AttributeError), {})


def _querysets(knowledge: Knowledge) -> Iterator[QuerySet[Any]]:
    # Code that does not expect None, or an anonymous user, finds nothing for one.
    unexpected = AttributeError, TypeError, ValueError
    for nobody in (None, AnonymousUser()):
        with suppress(*unexpected):
            yield knowledge.get_queryset(nobody)
    untried: list[Answers] = [{}]
    for _ in range(MAX_KINDS):
        known = len(answers := untried.pop())
        try:
            yield without_conditions(knowledge.get_queryset(StandIn("user", answers)), DependsOnUser)
        except unexpected as error:
            lacks = any(yes and each.endswith((" is None", " is missing")) for each, yes in answers.items())
            # The stand-in itself may be what the code did not expect.
            if not lacks or "StandIn" in str(error):
                raise
        asked = list(answers.items())
        untried += [dict(asked[:at]) | {asked[at][0]: True} for at in range(known, len(asked))]
        if not untried:
            return
    raise DependsOnUser


def _compiled(knowledge: Knowledge, language: str | None) -> dict[str, QuerySet[Any]]:
    """The querysets that may have rows, by their SQL."""
    found = {}
    with translation.override(language):
        for rows in map(distinct_rows, _querysets(knowledge)):
            with suppress(EmptyResultSet):
                sql, params = sql_of(rows.order_by().values("pk"))
                # Without times, which differ from call to call.
                found[re.sub(r"\d{4}-\d\d-\d\d \d\d:[\d:.]+", "", f"{sql} {[str(each) for each in params]}")] = rows
    return found


def _in_any_language(knowledge: Knowledge) -> Iterable[QuerySet[Any]]:
    own, languages = settings.LANGUAGE_CODE, [code for code, _label in settings.LANGUAGES]
    found = _compiled(knowledge, own)
    # Django's own list has a hundred, which are all tried only if the first makes a difference.
    tried = languages if len(languages) <= FEW_LANGUAGES else [code for code in languages if code != own][:1]
    if any(_compiled(knowledge, code).keys() != found.keys() for code in tried):
        for language in languages:
            found |= _compiled(knowledge, language)
    return found.values()


@cache
def _warn_once(name: str) -> None:
    logger.warning(
        "Every row of %r is indexed, since its get_queryset() does not show which rows nobody may find. "
        "Define get_indexed_queryset() to keep those out of the index and away from the embedder.",
        name,
    )


def findable_rows(knowledge: Knowledge) -> QuerySet[Any]:
    """Every row, if that cannot be told."""
    everything = knowledge.model._base_manager.all()
    try:
        found = _in_any_language(knowledge)
    except Error:
        # A passing failure must not send private rows to the embedder.
        raise
    except (DependsOnUser, Exception):
        _warn_once(knowledge.name)
        return everything
    # Not EXISTS, for which PostgreSQL may read the whole table for each page of it.
    same = (rows.filter(pk=OuterRef("pk")).order_by().values("pk")[:1] for rows in found)
    return everything.filter(reduce(or_, (Q(IsNull(Subquery(each), False)) for each in same), Q(pk__in=[])))
