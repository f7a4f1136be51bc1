"""Drives the indexer: in the workers, a little at a time, or here and now until it is done."""

import logging
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from datetime import timedelta

from django.db import Error, transaction
from django.db.models import Max
from django.utils import timezone

from agentenkit.background import HeldLock, LockLost, exclusive, on_primary
from agentenkit.contrib.knowledge import embedding, storage
from agentenkit.contrib.knowledge.base import Knowledge, registry
from agentenkit.contrib.knowledge.documents import remove_documents
from agentenkit.contrib.knowledge.embedders import embedder_of
from agentenkit.contrib.knowledge.embedding import Embedding
from agentenkit.contrib.knowledge.indexing import BATCH, Indexer
from agentenkit.contrib.knowledge.models import Change, Index
from agentenkit.contrib.knowledge.sources import clean, default_locale
from agentenkit.db.sqlite import giving_way
from agentenkit.embeddings import EmbeddingFailed

logger = logging.getLogger(__name__)

# How long a worker stays with one index before it turns to the next.
TURN_SECONDS = 0.5
PAUSE_AFTER_ERROR_SECONDS = 15
# Long enough that a deploy, or one that is rolled back, does not cost an index.
KEEP_UNUSED = timedelta(days=7)
# When this process may next try an index that failed, by name.
_paused: dict[str, float] = {}


@dataclass(frozen=True)
class Progress:
    # "waiting" for the lock, "rows" or "vectors".
    phase: str
    done: int = 0
    total: int = 0


def _lock(name: str, *, wait: bool = False) -> AbstractContextManager[HeldLock | None]:
    return exclusive(f"knowledge:{name}", wait=wait)


def _embedding(indexer: Indexer) -> Embedding | None:
    if embedder := embedder_of(indexer.knowledge):
        return Embedding(indexer, embedder)
    embedding.remove_sets(indexer.index.vector_sets.all(), indexer.lock)
    return None


@on_primary()
@default_locale()
@giving_way()
def update(knowledge: Knowledge, report: Callable[[Progress], object] = lambda progress: None) -> Indexer:
    """If it raises `EmbeddingFailed`, the keywords are up to date."""
    with ExitStack() as stack:
        if not (lock := stack.enter_context(_lock(knowledge.name))):
            report(Progress("waiting"))
            lock = stack.enter_context(_lock(knowledge.name, wait=True))
        assert lock
        indexer = Indexer(knowledge, lock, thorough=True)
        changes = Change.objects.filter(name=knowledge.name)
        covered, total = changes.aggregate(last=Max("pk"))["last"] or 0, indexer.rows().count()
        indexer.restart_scan()
        while indexer.scan():
            report(Progress("rows", indexer.checked, total))
        changes.filter(pk__lte=covered).delete()
        if vectors := _embedding(indexer):
            vectors.retry_refused()
            total = vectors.embedded + embedding.waiting(vectors.set).count()
            # Workers cannot index while this has the lock, and embedding may take hours.
            while indexer.apply_changes() | vectors.step():
                indexer.embedded = vectors.embedded
                report(Progress("vectors", vectors.embedded, max(total, vectors.embedded)))
            vectors.activate()
        storage.optimize(indexer.index)
    return indexer


def work() -> bool:
    """What the workers call. True if there is more to do."""
    indexes = {(each.name, each.model): each for each in Index.objects.all()}
    changed = {name for name in registry if Change.objects.filter(name=name).exists()}
    more = False
    for name, kind in list(registry.items()):
        if _paused.get(name, 0) > time.monotonic():
            continue
        try:
            knowledge = kind()
            index = indexes.get((name, kind.model._meta.label_lower))
            if not index or name in changed or index.scan_at <= timezone.now() or embedding.is_due(knowledge, index):
                more |= _take_turn(knowledge)
        except LockLost:
            continue
        except Exception as error:
            logger.exception("The index %r cannot be updated, and will be tried again.", name)
            _paused[name] = time.monotonic() + PAUSE_AFTER_ERROR_SECONDS
            with suppress(Error):
                Index.objects.filter(name=name).update(error=clean(repr(error))[:500])
    for index in unused(indexes.values()):
        if index.scan_at < timezone.now() - KEEP_UNUSED:
            remove_index(index, wait=False)
    return more


@default_locale()
def _take_turn(knowledge: Knowledge) -> bool:
    with _lock(knowledge.name) as lock:
        if not lock:
            return False
        indexer, until = Indexer(knowledge, lock), time.monotonic() + TURN_SECONDS
        index, scanned_at = indexer.index, indexer.index.scanned_at
        while indexer.apply_changes() | (index.scan_at <= timezone.now() and indexer.scan()) | _embed_some(indexer):
            if time.monotonic() > until:
                return True
        if index.scanned_at != scanned_at or indexer.embedded:
            storage.optimize(index)
    return False


def _embed_some(indexer: Indexer) -> bool:
    if not (embedding.is_due(indexer.knowledge, indexer.index) and (vectors := _embedding(indexer))):
        return False
    try:
        more = vectors.step()
    except EmbeddingFailed as error:
        logger.warning("The embedder of %r failed, and will be tried again: %s", indexer.index.name, error)
        return False
    indexer.embedded += vectors.embedded
    if not embedding.waiting(vectors.set).exists():
        vectors.activate()
    return more


def unused(indexes: Iterable[Index]) -> list[Index]:
    """Those that no class has any more."""
    used = {(name, kind.model._meta.label_lower) for name, kind in registry.items()}
    return [index for index in indexes if (index.name, index.model) not in used]


@giving_way()
def remove_index(index: Index, *, wait: bool = True) -> None:
    with _lock(index.name, wait=wait) as lock:
        if not lock:
            return
        embedding.remove_sets(index.vector_sets.all(), lock)
        while documents := list(index.documents.all()[:BATCH]):
            remove_documents(index, lock, documents)
        with transaction.atomic():
            if index.name not in registry:
                Change.objects.filter(name=index.name).delete()
            Index.objects.filter(pk=index.pk).delete()
