"""Gives each large set of vectors an HNSW index, once PostgreSQL has pgvector.

No migration can, since the extension may come at any time. The vectors are copied to a column that the model does not
have, and that column is complete for every set whose index exists.
"""

import logging
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from django.db import DatabaseError, transaction
from numpy.typing import NDArray

from agentenkit.contrib.knowledge.models import VectorSet
from agentenkit.contrib.knowledge.search.scope import Match, Scope
from agentenkit.contrib.knowledge.search.sql import VECTORS, insert, on_postgres, one_of, run, set_local

logger = logging.getLogger(__name__)

# Fewer are scanned about as quickly, and are much quicker to write.
MIN_VECTORS = 5000
# The first version with `halfvec`, and what it can index.
MIN_VERSION = (0, 7)
MAX_DIMENSIONS = 4000
# How many neighbours are asked for. pgvector allows no more than 1,000.
MIN_NEIGHBOURS, MAX_NEIGHBOURS = 300, 1000
# How many the index considers. With fewer, it misses some for a query that is far from every passage.
MIN_CONSIDERED = 750
MAX_BUILD_MB = 1024
BATCH = 1000
PREFIX = "agentenkit_hnsw_"
COLUMNS = {"vector_set_id": "int8", "passage_id": "int8", "document_id": "int8", "data": "bytea"}
SCHEMA = "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'"

# So that a lasting fault is logged once.
_reported: set[str] = set()


@dataclass(frozen=True)
class Hnsw:
    set_id: int
    dimensions: int
    # Where the extension is, which need not be on the search path.
    schema: str = ""

    @property
    def name(self) -> str:
        return f"{PREFIX}{self.set_id}_{self.dimensions}"

    @property
    def column(self) -> str:
        return f"indexed::{self.schema}.halfvec({self.dimensions})"

    @property
    def rows(self) -> str:
        return f"vector_set_id = {self.set_id} AND length(data) = {2 * self.dimensions}"

    def rank(self, query: NDArray[Any], scope: Scope) -> list[Match]:
        vector = f"'[{','.join(f'{each:.5g}' for each in query.tolist())}]'::{self.schema}.halfvec"
        distance = f"{self.column} OPERATOR({self.schema}.<#>) {vector}"
        select = f"SELECT passage_id, document_id, {distance} AS distance FROM {VECTORS} WHERE {self.rows}"

        def best(order: str) -> list[Match]:
            return scope.best(f"SELECT passage_id, document_id, -distance AS score FROM ({select} {order}) near")

        for count in _neighbours(scope):
            # PostgreSQL takes a set that is newer than its statistics for empty, and would sort it.
            set_local({"hnsw.ef_search": max(count, MIN_CONSIDERED), "enable_sort": "off"})
            found = best(f"ORDER BY distance LIMIT {count}")
            if len(found) >= (scope.depth if count < MAX_NEIGHBOURS else scope.enough):
                return found
        # The user may find too few of the neighbours, so all that they may find are compared.
        set_local({"enable_sort": "on"})
        return best("")


def _neighbours(scope: Scope) -> list[int]:
    """How many to ask for, in turn. None if too few of them would be the user's."""
    if scope.is_small or (needed := round(1.5 * scope.depth / scope.share)) > MAX_NEIGHBOURS:
        return []
    return sorted({max(needed, MIN_NEIGHBOURS), MAX_NEIGHBOURS})


def find(vector_set: VectorSet, dimensions: int) -> Hnsw | None:
    if not on_postgres():
        return None
    found = run(f"{SCHEMA} AND to_regclass(%s) IS NOT NULL", [Hnsw(vector_set.pk, dimensions).name])
    return Hnsw(vector_set.pk, dimensions, found[0][0]) if found else None


def insert_vectors(vector_set: VectorSet, rows: Sequence[tuple[int, int, bytes]], *, indexed: bool) -> None:
    """Each row has a passage's id, its document's, and its vector."""
    if indexed:
        insert(VECTORS, COLUMNS | {"indexed": "bytea"}, [(vector_set.pk, *row, _halfvec(row[2])) for row in rows])
    else:
        insert(VECTORS, COLUMNS, [(vector_set.pk, *row) for row in rows])


def update_indexes(index_id: int) -> None:
    """Create those that are missing, and drop those of removed sets. If that fails, searches go on scanning."""
    try:
        _drop_unused()
        for vector_set in VectorSet.objects.filter(index=index_id):
            own = f"FROM {VECTORS} WHERE vector_set_id = {vector_set.pk}"
            large = run(f"SELECT length(data) / 2 {own} LIMIT 1 OFFSET {MIN_VECTORS - 1}")
            if (
                large
                and (size := large[0][0]) <= MAX_DIMENSIONS
                and not find(vector_set, size)
                and (schema := _install())
            ):
                _build(vector_set, Hnsw(vector_set.pk, size, schema))
    except DatabaseError as error:
        if str(error) not in _reported:
            _reported.add(str(error))
            logger.warning("pgvector's index could not be made, so searches scan the vectors: %s", error)


def _halfvec(data: bytes) -> bytes:
    """pgvector's binary format."""
    return struct.pack(">HH", len(data) // 2, 0) + np.frombuffer(data, "<f2").astype(">f2").tobytes()


@contextmanager
def _altering() -> Iterator[None]:
    """Gives up soon if the table is in use, since searches queue behind a statement that waits to lock it."""
    with transaction.atomic():
        set_local({"lock_timeout": "1s"})
        yield


def _drop_unused() -> None:
    names = run(
        f"SELECT relname FROM pg_class JOIN pg_index ON indexrelid = oid WHERE indrelid = '{VECTORS}'::regclass"
    )
    for (name,) in names:
        if (found := re.fullmatch(rf"{PREFIX}(\d+)_\d+", name)) and not VectorSet.objects.filter(pk=found[1]).exists():
            with _altering():
                run(f"DROP INDEX IF EXISTS {name}")


def _install() -> str | None:
    """The extension's schema, or None if the server lacks it."""
    sql = "SELECT coalesce(installed_version, default_version) FROM pg_available_extensions WHERE name = 'vector'"
    versions = run(sql)
    if not versions or tuple(map(int, re.findall(r"\d+", versions[0][0]))) < MIN_VERSION:
        return None
    with _altering():
        run("CREATE EXTENSION IF NOT EXISTS vector")
        schema: str = run(SCHEMA)[0][0]
        if not run(f"SELECT 1 FROM pg_attribute WHERE attrelid = '{VECTORS}'::regclass AND attname = 'indexed'"):
            run(f"ALTER TABLE {VECTORS} ADD COLUMN IF NOT EXISTS indexed {schema}.halfvec")
    return schema


def _build(vector_set: VectorSet, hnsw: Hnsw) -> None:
    # Without statistics, each batch would read the whole set.
    run(f"ANALYZE {VECTORS}")
    missing, last = f"SELECT passage_id FROM {VECTORS} WHERE {hnsw.rows} AND indexed IS NULL", 0
    while ids := [pk for (pk,) in run(f"{missing} AND passage_id > {last} ORDER BY passage_id LIMIT {BATCH}")]:
        chosen, last = f"vector_set_id = {vector_set.pk} AND {one_of('passage_id', ids)}", ids[-1]
        # An UPDATE would need each number as text.
        with transaction.atomic():
            rows = run(f"DELETE FROM {VECTORS} WHERE {chosen} RETURNING passage_id, document_id, data")
            insert_vectors(vector_set, rows, indexed=True)
    [(count,)] = run(f"SELECT count(*) FROM {VECTORS} WHERE {hnsw.rows}")
    # The graph is built many times faster if it fits in memory.
    megabytes = min(64 + count * (2 * hnsw.dimensions + 1000) // 2**20, MAX_BUILD_MB)
    with transaction.atomic():
        # A parallel build needs more shared memory than a container has by default.
        set_local(
            {"maintenance_work_mem": f"{megabytes}MB", "max_parallel_maintenance_workers": 0, "statement_timeout": 0}
        )
        method = f"hnsw (({hnsw.column}) {hnsw.schema}.halfvec_ip_ops)"
        run(f"CREATE INDEX IF NOT EXISTS {hnsw.name} ON {VECTORS} USING {method} WHERE {hnsw.rows}")
    run(f"ANALYZE {VECTORS}")
