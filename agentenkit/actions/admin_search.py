"""Queries for the admin's search box. The caller checks that the operator may read content."""

import re
import uuid
from collections.abc import Iterable
from typing import Any

from django.contrib.auth import get_user_model
from django.db.models import Exists, F, Model, OuterRef, Q, QuerySet, TextField
from django.db.models.functions import Cast
from django.db.models.lookups import IRegex

from agentenkit.models import Message, Thread, ToolCall
from agentenkit.models.audit import DeletedThread
from agentenkit.models.content_columns import content_fields
from agentenkit.models.search import any_of, has_word, has_words, is_text, split_words, word_filters
from agentenkit.transitions.text_matching import number_pattern

# A common word may be in every message, and nobody reads that many results.
MAX_MESSAGES = 1000
MAX_USERS = 1000
# PostgreSQL limits the size of a regular expression.
MAX_NUMBER_CHARS = 50
# The admin shows this much of an id.
SHORT_ID_CHARS = 8
TOOL_NAMES = ["name", "recorded_label"]


def in_conversations(rows: QuerySet[Any], term: str, field: str, *, narrowed: bool) -> tuple[set[Any], bool]:
    """The ids of the threads or runs that have these words, and whether there may be more than were found.

    `field` leads from a message or tool call to its row. Unless `narrowed`, `rows` is the whole table.
    """

    def owners(model: type[Message | ToolCall], conditions: Iterable[Q]) -> list[Any]:
        """One for each match, up to just over MAX_MESSAGES."""
        found: dict[Any, Any] = {}
        among = Q((f"{field}__in", rows.values("pk"))) if narrowed else Q()
        for condition in conditions:
            if condition and len(found) <= MAX_MESSAGES:
                found |= model.objects.filter(condition, among).order_by().values_list("pk", field)[: MAX_MESSAGES + 1]
        return list(found.values())

    words = split_words(term)
    found = owners(Message, [_has_number([F("text")], term), *word_filters("text", words)])
    if len(found) <= MAX_MESSAGES:
        found += owners(ToolCall, [in_content(ToolCall, term, *TOOL_NAMES)])
    if len(words) == 1 or len(found) > MAX_MESSAGES:
        return set(found) - {None}, len(found) > MAX_MESSAGES
    # The words may be in different messages. Only the rows that have a rare one are scanned for the others.
    for rare in words:
        if len(candidates := owners(Message, word_filters("text", [rare]))) <= MAX_MESSAGES:
            break
    messages = Message.objects.filter((field, OuterRef("pk")))
    others = [Exists(messages.filter(has_word(["text"], word, markdown=True))) for word in words if word != rare]
    found += rows.filter(*others, pk__in=set(candidates)).prefetch_related(None).order_by().values_list("pk", flat=True)
    return set(found) - {None}, len(candidates) > MAX_MESSAGES


def in_content(model: type[Model], term: str, *more: str) -> Q:
    """Rows whose content has all of these words. It is a scan: an index would slow the storing of each tool call."""
    columns = [Cast(field.name, TextField()) for field in content_fields(model)]
    return has_words([*more, *columns], term) | _has_number(columns, term)


def _has_number(columns: list[Any], term: str) -> Q:
    """Rows that have the number in any grouping. Empty if the term is not a number."""
    pattern = number_pattern(term) if len(term) <= MAX_NUMBER_CHARS else ""
    return any_of(IRegex(column, pattern) for column in columns if pattern)


def by_id(model: type[Model], term: str, lookups: Iterable[str]) -> Q:
    """Rows for which one of the lookups leads to an id that begins with the term. Empty if it cannot begin one."""
    digits = term.replace("-", "").lower()
    if not re.fullmatch(f"[0-9a-f]{{{SHORT_ID_CHARS},32}}", digits):
        return Q()
    # A range can use an index, and so can each part of a union.
    bounds = [uuid.UUID(digits.ljust(32, filler)) for filler in "0f"]
    first, *others = (model._base_manager.filter((f"{each}__range", bounds)).values("pk") for each in lookups)
    return Q(pk__in=first.union(*others, all=True))


def _user_fields(*more: str) -> list[str]:
    model = get_user_model()
    texts = {field.name for field in model._meta.concrete_fields if field.get_internal_type() == "CharField"}
    return sorted({model.USERNAME_FIELD} | ({model.get_email_field_name(), *more} & texts))


def users_with_login(login: str) -> QuerySet[Any]:
    """Those whose USERNAME_FIELD or e-mail address this is."""
    return get_user_model()._base_manager.filter(any_of(is_text(name, login) for name in _user_fields()))


def users_named(term: str) -> QuerySet[Any]:
    """Those who have each word in their login, e-mail address or name."""
    return get_user_model()._base_manager.filter(has_words(_user_fields("first_name", "last_name"), term))


def audited_users(term: str) -> Q:
    """The audit records of what these users did or asked for, and of what was done to them or their threads."""
    pks = list(users_named(term).values_list("pk", flat=True)[:MAX_USERS])
    keys = [term, *map(str, pks)]
    threads = Thread.objects.filter(user__in=pks).values("pk")
    deleted = DeletedThread.objects.filter(user__in=keys, is_owner=True).values("thread_id")
    named = Q(actor__in=keys) | Q(requester__in=keys) | Q(target__in=[f"user:{key}" for key in keys])
    return named | Q(thread_id__in=threads.union(deleted, all=True))
