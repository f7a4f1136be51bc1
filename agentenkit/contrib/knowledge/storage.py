"""Keeps what searches read in step with the passages. An index has one writer at a time."""

from collections.abc import Sequence

from agentenkit.contrib.knowledge.models import Document, Index, Passage
from agentenkit.contrib.knowledge.search import keywords, pgvector, vectors
from agentenkit.contrib.knowledge.search.sql import FULL_TEXT, KEYWORDS, VECTORS, on_postgres, run

INDEXED_TABLES = [Document._meta.db_table, Passage._meta.db_table]
OWNED = "SELECT relname FROM pg_class WHERE oid = ANY(%s::regclass[]) AND pg_has_role(relowner, 'USAGE')"

add_passages = keywords.add
add_vectors = vectors.add
get_vectors = vectors.get
remove_vectors = vectors.remove_set


def remove_passages(index: Index, passages: Sequence[Passage]) -> None:
    ids = [each.pk for each in passages]
    keywords.remove(ids)
    vectors.remove(index.pk, ids)


def optimize(index: Index) -> None:
    """Prepare PostgreSQL for quick searches. With nothing to do, it costs a few small queries."""
    if not on_postgres():
        return
    pgvector.update_indexes(index.pk)
    # Autovacuum would do both, but only after the first searches.
    _analyze_grown([*INDEXED_TABLES, KEYWORDS, VECTORS])
    if run(OWNED, [[KEYWORDS]]):
        run(f"SELECT gin_clean_pending_list('{FULL_TEXT}')")


def update_statistics() -> None:
    """While PostgreSQL takes a growing table for small, it reads all of it for each batch of the indexer's."""
    if on_postgres():
        _analyze_grown(INDEXED_TABLES)


def _analyze_grown(tables: list[str]) -> None:
    grown = "pg_relation_size(oid) > (relpages * 1.5 + 10) * current_setting('block_size')::int"
    for (table,) in run(f"{OWNED} AND {grown}", [tables]):
        run(f"ANALYZE {table}")
