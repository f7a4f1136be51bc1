"""Finds the best passages among the rows that a user may find."""

import logging
from collections.abc import Iterator
from itertools import islice
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import Error, InterfaceError, OperationalError, router
from django.db.models import Manager, QuerySet

from agentenkit.background import on_primary
from agentenkit.contrib.knowledge.base import Knowledge
from agentenkit.contrib.knowledge.embedders import embed_query
from agentenkit.contrib.knowledge.hits import Hit
from agentenkit.contrib.knowledge.models import Index, Passage
from agentenkit.contrib.knowledge.search import keywords, vectors
from agentenkit.contrib.knowledge.search.fusion import fuse
from agentenkit.contrib.knowledge.search.scope import Match, Scope
from agentenkit.contrib.knowledge.search.sql import reading
from agentenkit.contrib.knowledge.sources import Source, clean, default_locale, key_of, with_relations
from agentenkit.db.querysets import distinct_rows

logger = logging.getLogger(__name__)

MAX_QUERY_CHARS = 10_000
# How many hits a reranker chooses from, at least.
RERANKED = 30


@on_primary()
def search(knowledge: Knowledge, query: str, *, user: Any, limit: int) -> list[Hit]:
    query = clean(query[:MAX_QUERY_CHARS]).strip()
    rows = _allowed_rows(knowledge, user)
    if not query or limit < 1 or not (index := knowledge.stored_index().first()):
        return []
    wanted = limit if type(knowledge).rerank is Knowledge.rerank else max(limit, RERANKED)
    scope = Scope(index, rows, wanted)
    if scope.passage_ids == []:
        return []
    hits = list(islice(_hits(knowledge, rows, _rank(knowledge, index, query, user, scope), wanted), wanted))
    return _reranked(knowledge, query, hits)[:limit] if hits else []


def _rank(knowledge: Knowledge, index: Index, query: str, user: Any, scope: Scope) -> list[Match]:
    vector_set = index.vector_sets.filter(active=True).first()
    vector = embed_query(knowledge, vector_set, query, user) if vector_set else None
    with reading():
        by_keywords, by_meaning = keywords.rank(index, query, scope), []
        if vector_set and vector is not None:
            by_meaning = vectors.rank(vector_set, vector, scope, by_keywords)
            if by_keywords and by_meaning:
                best = fuse(by_keywords, by_meaning, scope.depth)[0]
                by_meaning = vectors.rerank(vector_set, vector, best, by_keywords + by_meaning, scope.depth)
    return fuse(by_keywords, by_meaning, scope.depth)


def _allowed_rows(knowledge: Knowledge, user: Any) -> QuerySet[Any]:
    rows, model = knowledge.get_queryset(user), knowledge.model
    method = f"{type(knowledge).__name__}.get_queryset()"
    # In another table or database, the same keys mean other rows.
    if not (isinstance(rows, QuerySet | Manager) and issubclass(rows.model, model._meta.concrete_model or model)):
        raise ImproperlyConfigured(f"{method} must return a queryset of {model.__name__}.")
    indexed = router.db_for_read(model)
    if indexed not in (rows.db, settings.DATABASES.get(rows.db, {}).get("TEST", {}).get("MIRROR")):
        raise ImproperlyConfigured(f"{method} reads the database {rows.db!r}, but the index is of {indexed!r}.")
    return distinct_rows(rows.using(indexed))


def _reranked(knowledge: Knowledge, query: str, hits: list[Hit]) -> list[Hit]:
    try:
        return list(knowledge.rerank(query, hits.copy()))
    except Error:
        raise
    except Exception:
        logger.exception("The reranker of %r failed, so the hits keep their order.", knowledge.name)
        return hits


def _hits(knowledge: Knowledge, rows: QuerySet[Any], matches: list[Match], size: int) -> Iterator[Hit]:
    """The rows are read last, and through the user's queryset, so a change during the search is seen too."""
    for start in range(0, len(matches), size):
        some = matches[start : start + size]
        passages = Passage.objects.select_related("document").in_bulk([each.passage_id for each in some])
        found = rows.filter(pk__in=[each.document.key for each in passages.values()])
        instances = {key_of(knowledge.model, row.pk): row for row in with_relations(knowledge, found)}
        for match in some:
            passage = passages.get(match.passage_id)
            if (
                passage
                and (instance := instances.get(passage.document.key))
                and _still_has(knowledge, instance, passage)
            ):
                yield Hit(instance, passage, match.score, knowledge)


@default_locale()
def _still_has(knowledge: Knowledge, instance: Any, passage: Passage) -> bool:
    """The index may be behind the row."""
    document = passage.document
    try:
        source = Source(knowledge, instance)
        if source.files:
            # Reading a file would take too long.
            return (source.digest, source.files_digest()) == (document.digest, document.files_digest)
        return source.digest == document.digest or (
            source.title == document.title
            and any(passage.text in each.text and passage.section == each.path for each in source.sections())
        )
    except (InterfaceError, OperationalError):
        raise
    except Exception:
        logger.exception("The row %s of %r cannot be read, and is left out of a search.", document.key, knowledge.name)
        return False
