"""An operator's search. Content is searched only for those who may read it."""

import json
import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.contrib.auth import get_user_model
from django.db.models import Model, Q, QuerySet, TextField
from django.db.models.functions import Cast
from django.db.models.lookups import IContains

from agentenkit.models import Message, ToolCall
from agentenkit.models.content import content_fields
from agentenkit.models.search import has_words
from agentenkit.utils.values import dumps

# A common word may be in every message, and nobody reads that many results.
MAX_MESSAGES = 1000
MAX_WORDS = 10


@dataclass(frozen=True)
class Said:
    ids: set[Any]
    # More than MAX_MESSAGES matched, so these are only some.
    partial: bool


def said(words: str, field: str, among: QuerySet[Any] | None) -> Said:
    """The values of `field`, such as "run", of the messages and tool calls that have these words."""
    found: list[Any] = []
    for model, matches in [(Message, has_words("text", words)), (ToolCall, in_content(ToolCall, words))]:
        if len(found) <= MAX_MESSAGES:
            rows = model._base_manager.filter(matches, **{} if among is None else {f"{field}__in": among.values("pk")})
            found += rows.order_by().values_list(field, flat=True)[: MAX_MESSAGES + 1]
    return Said(set(found) - {None}, len(found) > MAX_MESSAGES)


def in_content(model: type[Model], words: str) -> Q:
    """Rows whose content has all of these words. It is a scan: an index would slow the storing of each tool call."""
    columns = [Cast(field.name, TextField()) for field in content_fields(model)]
    found = Q()
    for word in list(dict.fromkeys(words.split()))[:MAX_WORDS]:
        forms = sorted({word, dumps(word)[1:-1], json.dumps(word)[1:-1]})
        found &= Q(*[IContains(column, form) for column in columns for form in forms], _connector=Q.OR)
    return found


def by_id(term: str, *fields: str) -> Q:
    with suppress(ValueError):
        return Q(*[(field, uuid.UUID(term)) for field in fields], _connector=Q.OR)
    return Q()


def users_named(term: str, lookup: str = "icontains") -> QuerySet[Any]:
    """By whatever the host's users log in with, or by e-mail address."""
    model = get_user_model()
    names = {model.USERNAME_FIELD, model.get_email_field_name()} & {field.name for field in model._meta.concrete_fields}
    return model._base_manager.filter(Q(*[(f"{name}__{lookup}", term) for name in sorted(names)], _connector=Q.OR))
