"""Stores vectors, and ranks passages by their cosine with a query's."""

import logging
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from django.db import connection
from numpy.typing import NDArray
from psycopg import Cursor

from agentenkit.contrib.knowledge.models import Passage, VectorSet
from agentenkit.contrib.knowledge.search import pgvector
from agentenkit.contrib.knowledge.search.scope import Match, Scope
from agentenkit.contrib.knowledge.search.sql import VECTORS, on_postgres, one_of, run, set_local

logger = logging.getLogger(__name__)

# Without pgvector's index, the most passages that one search compares with the query.
MAX_SCANNED = 150_000
CHUNK = 2000
# How far `rerank` moves the query towards the best passage.
FEEDBACK = 0.4


def add(vector_set: VectorSet, passage_ids: Sequence[int], vectors: Sequence[Any]) -> None:
    if not passage_ids:
        return
    documents = dict(run(f"SELECT id, document_id FROM {Passage._meta.db_table} WHERE {one_of('id', passage_ids)}"))
    halves = _unit(vectors).astype("<f2")
    rows = [
        (pk, documents[pk], each.tobytes()) for pk, each in zip(passage_ids, halves, strict=True) if pk in documents
    ]
    pgvector.insert_vectors(vector_set, rows, indexed=bool(pgvector.find(vector_set, halves.shape[1])))


def get(vector_set: VectorSet, passage_ids: Sequence[int]) -> dict[int, list[float]]:
    chosen = f"vector_set_id = {vector_set.pk} AND {one_of('passage_id', passage_ids)}"
    rows = run(f"SELECT passage_id, data FROM {VECTORS} WHERE {chosen}")
    return {pk: np.frombuffer(data, "<f2").tolist() for pk, data in rows}


def remove(index_id: int, passage_ids: Sequence[int]) -> None:
    if sets := list(VectorSet.objects.filter(index=index_id).values_list("pk", flat=True)):
        run(f"DELETE FROM {VECTORS} WHERE {one_of('vector_set_id', sets)} AND {one_of('passage_id', passage_ids)}")


def remove_set(vector_set: VectorSet) -> None:
    # Its pgvector index is dropped by the next `optimize`, since that needs a lock which would hold up searches.
    run(f"DELETE FROM {VECTORS} WHERE vector_set_id = {vector_set.pk}")


def rank(vector_set: VectorSet, vector: Sequence[float], scope: Scope, by_keywords: list[Match]) -> list[Match]:
    query = _unit([vector])[0]
    if not query.any():
        return []
    if hnsw := pgvector.find(vector_set, len(query)):
        return hnsw.rank(query, scope)
    own = f"FROM {VECTORS} WHERE vector_set_id = {vector_set.pk} AND length(data) = {2 * len(query)}"
    source, params = f"{own} AND {scope.condition}", scope.params
    if not scope.is_small and _has_too_many(f"FROM {VECTORS} WHERE vector_set_id = {vector_set.pk}", scope):
        logger.warning("Over %s passages need pgvector. Only those that keywords found were compared.", MAX_SCANNED)
        source, params = f"{own} AND {one_of('passage_id', (each.passage_id for each in by_keywords))}", ()
    return _scan(_stream(f"SELECT passage_id, document_id, data {source}", params), query, scope.depth)


def rerank(vector_set: VectorSet, vector: Sequence[float], best: Match, found: list[Match], depth: int) -> list[Match]:
    """Rocchio's feedback: rank `found` by a query that is moved towards `best`, since answers resemble each other."""
    chosen = f"vector_set_id = {vector_set.pk} AND {one_of('passage_id', (each.passage_id for each in found))}"
    rows = run(
        f"SELECT passage_id, document_id, data FROM {VECTORS} WHERE {chosen} AND length(data) = {2 * len(vector)}"
    )
    example = next((np.frombuffer(data, "<f2") for pk, _, data in rows if pk == best.passage_id), 0)
    return _scan(iter(rows), _unit([vector])[0] + FEEDBACK * example, depth)


def _scan(rows: Iterator[Any], query: NDArray[Any], depth: int) -> list[Match]:
    ids, scores = [], []
    while chunk := list(islice(rows, CHUNK)):
        passages, documents, data = zip(*chunk, strict=True)
        ids.append(np.array([passages, documents]).T)
        matrix = np.frombuffer(b"".join(data), "<f2").reshape(len(chunk), -1).astype(np.float32)
        # Not `@`, which would start a thread on each core.
        scores.append(np.einsum("ij,j->i", matrix, query))
    return _best(np.concatenate(ids), np.concatenate(scores), depth) if ids else []


def _has_too_many(source: str, scope: Scope) -> bool:
    beyond = f"LIMIT 1 OFFSET {MAX_SCANNED}"
    # The first query reads only an index.
    return bool(
        run(f"SELECT 1 {source} {beyond}") and run(f"SELECT 1 {source} AND {scope.condition} {beyond}", scope.params)
    )


def _stream(sql: str, params: Sequence[Any]) -> Iterator[Any]:
    """Without holding all the rows in memory."""
    if not on_postgres():
        with connection.cursor() as cursor:
            cursor.execute(sql, params)
            while rows := cursor.fetchmany(CHUNK):
                yield from rows
        return
    # Django's own cursors would fetch the bytes as hexadecimal text.
    set_local({"cursor_tuple_fraction": 1})
    run(f"DECLARE agentenkit_vectors NO SCROLL CURSOR FOR {sql}", params)
    with connection.wrap_database_errors, Cursor(connection.connection) as binary:
        while rows := binary.execute(f"FETCH {CHUNK} FROM agentenkit_vectors", binary=True, prepare=False).fetchall():
            yield from rows


def _best(ids: NDArray[Any], scores: NDArray[Any], depth: int) -> list[Match]:
    found: dict[int, Match] = {}
    for at in np.lexsort((ids[:, 0], -scores)):
        passage_id, document_id = ids[at].tolist()
        found.setdefault(document_id, Match(passage_id, document_id, float(scores[at])))
        if len(found) == depth:
            break
    return list(found.values())


def _unit(vectors: Sequence[Any]) -> NDArray[np.float32]:
    matrix = np.asarray(vectors, np.float64)
    lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
    unit: NDArray[np.float32] = (matrix / np.where(lengths > 0, lengths, 1)).astype(np.float32)
    return unit
