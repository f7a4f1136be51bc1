"""Searching memories."""

import re
import sqlite3
import uuid
from collections.abc import Sequence
from contextlib import closing

from django.db import connection
from django.db.models import FloatField, Func, QuerySet, Value

from agentenkit.definitions.context import User
from agentenkit.models import Memory
from agentenkit.models.search import matches, words_of

# PostgreSQL splits the query as it split the text. A word never holds a space, so only operators are replaced.
ANY_WORD = "replace(plainto_tsquery('simple'::regconfig, %(expressions)s)::text, ' & ', ' | ')::tsquery"


class Store:
    """Searches the rows with the database's full-text search. A subclass may keep an index elsewhere."""

    def add(self, memory: Memory) -> None:
        """Called after the row is committed, and perhaps more than once for it."""

    def remove(self, memory: Memory) -> None:
        """Called after the row's deletion is committed, whoever deleted it, and again without the text if it fails."""

    def search(self, user: User, scope: str, query: str, limit: int) -> Sequence[uuid.UUID | str]:
        """Ids, the best match first. Those that are not this user's in this scope are ignored."""
        memories = Memory.objects.filter(user=user, scope=scope)
        search = _search_postgresql if connection.vendor == "postgresql" else _search_fts5
        return search(memories, query, limit)


def _search_postgresql(memories: QuerySet[Memory], query: str, limit: int) -> list[uuid.UUID]:
    wanted = Func(Value(query), template=ANY_WORD)
    rank = Func(words_of("text"), wanted, function="ts_rank", output_field=FloatField())
    found = memories.filter(matches("text", wanted)).order_by(rank.desc(), "-created_at")
    return list(found.values_list("pk", flat=True)[:limit])


def _search_fts5(memories: QuerySet[Memory], query: str, limit: int) -> list[uuid.UUID]:
    """One user's memories are few, so the index is built for the search: no triggers, no copy of deleted text."""
    if not (words := dict.fromkeys(re.findall(r"\w+", query))):
        return []
    rows = list(memories.order_by("-created_at").values_list("pk", "text"))
    with closing(sqlite3.connect(":memory:")) as index:
        index.execute("CREATE VIRTUAL TABLE memory USING fts5(text, content='')")
        index.executemany("INSERT INTO memory (rowid, text) VALUES (?, ?)", enumerate(text for _pk, text in rows))
        wanted = " OR ".join(f'"{word}"' for word in words)
        found = index.execute("SELECT rowid FROM memory(?) ORDER BY rank, rowid LIMIT ?", (wanted, limit))
        return [rows[position][0] for (position,) in found]
