"""An operator's search. Content is searched only for those who may read it."""

import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.contrib.auth import get_user_model
from django.db.models import Q, QuerySet

from agentenkit.models import Message
from agentenkit.models.search import has_words

# A common word may be in every message, and nobody reads that many results.
MAX_MESSAGES = 1000


@dataclass(frozen=True)
class Said:
    ids: set[Any]
    # More than MAX_MESSAGES matched, so these are only some.
    partial: bool


def said(words: str, messages: QuerySet[Message], field: str) -> Said:
    """The values of `field`, such as "run", among the messages that have these words."""
    found = list(messages.filter(has_words("text", words)).order_by().values_list(field, flat=True)[: MAX_MESSAGES + 1])
    return Said(set(found) - {None}, len(found) > MAX_MESSAGES)


def by_id(term: str, *fields: str) -> Q:
    with suppress(ValueError):
        return Q(*[(field, uuid.UUID(term)) for field in fields], _connector=Q.OR)
    return Q()


def users_named(term: str, lookup: str = "icontains") -> QuerySet[Any]:
    """By whatever the host's users log in with, or by e-mail address."""
    model = get_user_model()
    names = {model.USERNAME_FIELD, model.get_email_field_name()} & {field.name for field in model._meta.concrete_fields}
    return model._base_manager.filter(Q(*[(f"{name}__{lookup}", term) for name in sorted(names)], _connector=Q.OR))
