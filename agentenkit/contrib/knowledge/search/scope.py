"""The rows that a user may find, as a condition for the queries that rank passages."""

import json
from functools import cached_property
from typing import Any, NamedTuple

from django.db import DEFAULT_DB_ALIAS
from django.db.models import F, IntegerField, Model, QuerySet
from django.db.models.expressions import RawSQL
from django.db.models.functions import Cast

from agentenkit.contrib.knowledge.models import Document, Index, Passage
from agentenkit.contrib.knowledge.search.sql import on_postgres, one_of, run, sample
from agentenkit.contrib.knowledge.sources import key_of
from agentenkit.db.querysets import sql_of

# So few are all scored, which is exact and no slower than an index.
FEW_ROWS = 3000
FEW_PASSAGES = 4000
SHARE_SAMPLE = 200


class Match(NamedTuple):
    passage_id: int
    document_id: int
    score: float


class Scope:
    """`rows` has each row once. A ranking aims for `depth` of them, and makes do with `enough`."""

    def __init__(self, index: Index, rows: QuerySet[Any], limit: int) -> None:
        # A smaller limit takes the first hits of the same ranking.
        self.enough, self.depth = max(limit, 10) + 15, max(limit, 10) + 40
        self.index = index
        self.passage_ids: list[int] | None = None
        keys = rows.order_by().values_list("pk", flat=True)
        # Rows in another database cannot be joined.
        joinable = rows.db == DEFAULT_DB_ALIAS
        listed = list(keys[: FEW_ROWS + 1] if joinable else keys)
        if not listed:
            self.passage_ids = []
        elif joinable and len(listed) > FEW_ROWS:
            sql, self.params = sql_of(_documents_of(index, keys).values("pk"))
            self.condition = f"document_id IN ({sql})"
        else:
            self.condition, self.params = one_of("document_id", _document_ids(index, rows.model, listed)), ()
            found = run(f"SELECT id FROM {Passage._meta.db_table} WHERE {self.condition} LIMIT {FEW_PASSAGES + 1}")
            if len(found) <= FEW_PASSAGES:
                self.passage_ids = [pk for (pk,) in found]
        if self.passage_ids is not None:
            self.condition, self.params = one_of("passage_id", self.passage_ids), ()

    @property
    def is_small(self) -> bool:
        return self.passage_ids is not None

    @cached_property
    def share(self) -> float:
        """About how much of the index the user may find. Never 0."""
        drawn = f"({sample(self.index.pk, SHARE_SAMPLE)}) drawn"
        sql = f"SELECT (SELECT count(*) FROM {drawn} WHERE {self.condition}), (SELECT count(*) FROM {drawn})"
        [(allowed, size)] = run(sql, self.params)
        return float(max(allowed, 1) / max(size, 1))

    def best(self, scored: str) -> list[Match]:
        """The best passage of each row that the user may find. `scored` selects the fields of `Match`."""
        place = "row_number() OVER (PARTITION BY document_id ORDER BY score DESC, passage_id)"
        sql = f"""
            SELECT passage_id, document_id, score
            FROM (SELECT *, {place} AS place FROM ({scored}) scored WHERE {self.condition}) placed
            WHERE place = 1 ORDER BY score DESC, passage_id LIMIT {self.depth}
        """
        return [Match(*row) for row in run(sql, self.params)]


def _documents_of(index: Index, keys: QuerySet[Any, Any]) -> QuerySet[Document]:
    field = keys.model._meta.pk
    while field.is_relation:
        field = field.target_field
    # Our side is cast, so that the host's primary key index is used.
    own = F("number") if isinstance(field, IntegerField) else Cast("key", field)
    # As a subquery the host's table would get an alias, which breaks raw SQL that names it.
    return index.documents.alias(host_key=own).filter(host_key__in=RawSQL(*sql_of(keys)))  # noqa: S611


def _document_ids(index: Index, model: type[Model], pks: list[Any]) -> list[int]:
    """Not by the ORM, which takes longer to prepare thousands of values than the database does to find them."""
    if isinstance(pks[0], int):
        chosen, params = one_of("number", pks), []
    else:
        each = "json_array_elements_text(%s::json)" if on_postgres() else "json_each(%s)"
        chosen, params = f"key IN (SELECT value FROM {each})", [json.dumps([key_of(model, pk) for pk in pks])]
    found = run(f"SELECT id FROM {Document._meta.db_table} WHERE index_id = {index.pk} AND {chosen}", params)
    return [pk for (pk,) in found]
