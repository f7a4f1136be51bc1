"""Queries for the admin's search box. The caller checks that the operator may read content."""

import json
import uuid
from collections.abc import Iterable
from contextlib import suppress
from functools import reduce
from operator import or_
from typing import Any

from django.contrib.auth import get_user_model
from django.db.models import F, Model, Q, QuerySet, TextField
from django.db.models.functions import Cast
from django.db.models.lookups import IContains, IRegex

from agentenkit.models import Message, ToolCall
from agentenkit.models.content_columns import content_fields
from agentenkit.models.search import word_filters
from agentenkit.transitions.text_matching import number_pattern
from agentenkit.utils.values import dumps

# A common word may be in every message, and nobody reads that many results.
MAX_MESSAGES = 1000
MAX_WORDS = 10
# PostgreSQL limits the size of a regular expression.
MAX_NUMBER_CHARS = 50


def in_conversations(words: str, field: str, among: QuerySet[Any] | None) -> list[Any]:
    """The values of `field`, such as "run", of the messages and tool calls that have these words.

    The search stops once it has more than MAX_MESSAGES.
    """
    filters = [_has_number([F("text")], words), *word_filters("text", words)]
    searches = [
        *(Message.objects.filter(each) for each in filters if each),
        ToolCall.objects.filter(in_content(ToolCall, words)),
    ]
    found: dict[Any, Any] = {}
    for rows in searches:
        if len(found) <= MAX_MESSAGES:
            within = rows if among is None else rows.filter(**{f"{field}__in": among.values("pk")})
            found |= within.order_by().values_list("pk", field)[: MAX_MESSAGES + 1]
    return list(found.values())


def in_content(model: type[Model], words: str) -> Q:
    """Rows whose content has all of these words. It is a scan: an index would slow the storing of each tool call."""
    columns = [Cast(field.name, TextField()) for field in content_fields(model)]
    found = Q()
    for word in list(dict.fromkeys(words.split()))[:MAX_WORDS]:
        forms = sorted({word, dumps(word)[1:-1], json.dumps(word)[1:-1]})
        found &= _any(IContains(column, form) for column in columns for form in forms)
    return found | _has_number(columns, words)


def _has_number(columns: list[Any], term: str) -> Q:
    """Rows that have the number in any grouping. Empty if the term is not a number."""
    pattern = number_pattern(term) if len(term) <= MAX_NUMBER_CHARS else ""
    return _any(IRegex(column, pattern) for column in columns if pattern)


def _any(conditions: Iterable[Any]) -> Q:
    return reduce(or_, map(Q, conditions), Q())


def by_id(term: str, *fields: str) -> Q:
    with suppress(ValueError):
        return _any((field, uuid.UUID(term)) for field in fields)
    return Q()


def users_named(term: str, lookup: str = "icontains") -> QuerySet[Any]:
    """Match on USERNAME_FIELD or the e-mail address."""
    model = get_user_model()
    names = {model.USERNAME_FIELD, model.get_email_field_name()} & {field.name for field in model._meta.concrete_fields}
    return model._base_manager.filter(_any((f"{name}__{lookup}", term) for name in sorted(names)))
