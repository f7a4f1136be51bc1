"""The rows that a user may find, as a condition for the queries that rank passages."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from django.db import DEFAULT_DB_ALIAS
from django.db.models import F, IntegerField, QuerySet
from django.db.models.expressions import RawSQL
from django.db.models.functions import Cast

from agentenkit.contrib.knowledge.models import Document, Index, Passage
from agentenkit.contrib.knowledge.search.sql import one_of, run
from agentenkit.contrib.knowledge.sources import key_of
from agentenkit.db.querysets import sql_of

# So few are all scored, which is exact and no slower than an index.
FEW_ROWS = 1000
FEW_PASSAGES = 2000


class Match(NamedTuple):
    passage_id: int
    document_id: int
    score: float


class Scope:
    """`rows` has each row once. A ranking has at most `depth` of them, and is long enough with `enough`."""

    def __init__(self, index: Index, rows: QuerySet[Any], limit: int) -> None:
        # A smaller limit takes the first hits of the same ranking.
        self.limit = max(limit, 10)
        self.enough, self.depth = self.limit + 20, self.limit + 90
        self.passage_ids: list[int] | None = None
        documents = Document.objects.filter(index=index)
        keys = rows.order_by().values_list("pk", flat=True)
        # Rows in another database cannot be joined.
        joinable = rows.db == DEFAULT_DB_ALIAS
        listed = list(keys[: FEW_ROWS + 1] if joinable else keys)
        if not listed:
            self.passage_ids = []
        elif joinable and len(listed) > FEW_ROWS:
            sql, self.params = sql_of(_documents_of(documents, keys).values("pk"))
            self.condition = f"document_id IN ({sql})"
        else:
            ids = _ids_of(documents, [key_of(rows.model, pk) for pk in listed])
            self.condition, self.params = one_of("document_id", ids), ()
            found = run(f"SELECT id FROM {Passage._meta.db_table} WHERE {self.condition} LIMIT {FEW_PASSAGES + 1}")
            if len(found) <= FEW_PASSAGES:
                self.passage_ids = [pk for (pk,) in found]
        if self.passage_ids is not None:
            self.condition, self.params = one_of("passage_id", self.passage_ids), ()

    @property
    def is_small(self) -> bool:
        return self.passage_ids is not None

    def best(self, scored: str) -> list[Match]:
        """The best passage of each row that the user may find. `scored` selects the fields of `Match`."""
        place = "row_number() OVER (PARTITION BY document_id ORDER BY score DESC, passage_id)"
        sql = f"""
            SELECT passage_id, document_id, score
            FROM (SELECT *, {place} AS place FROM ({scored}) scored WHERE {self.condition}) placed
            WHERE place = 1 ORDER BY score DESC, passage_id LIMIT {self.depth}
        """
        return [Match(*row) for row in run(sql, self.params)]


def _documents_of(documents: QuerySet[Document], keys: QuerySet[Any, Any]) -> QuerySet[Document]:
    field = keys.model._meta.pk
    while field.is_relation:
        field = field.target_field
    # Our side is cast, so that the host's primary key index is used.
    own = F("number") if isinstance(field, IntegerField) else Cast("key", field)
    # As a subquery the host's table would get an alias, which breaks raw SQL that names it.
    return documents.alias(host_key=own).filter(host_key__in=RawSQL(*sql_of(keys)))  # noqa: S611


def _ids_of(documents: QuerySet[Document], keys: list[str]) -> Iterable[int]:
    for start in range(0, len(keys), FEW_ROWS):
        yield from documents.filter(key__in=keys[start : start + FEW_ROWS]).values_list("pk", flat=True)
