"""Gives each passage its vector. With a new embedder it fills a second set, which then replaces the first."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Min, QuerySet
from django.utils import timezone

from agentenkit.background import HeldLock
from agentenkit.contrib.knowledge import storage
from agentenkit.contrib.knowledge.base import Knowledge
from agentenkit.contrib.knowledge.embedders import description_of, embedder_of
from agentenkit.contrib.knowledge.indexing import Indexer
from agentenkit.contrib.knowledge.models import Index, Passage, VectorSet
from agentenkit.contrib.knowledge.sources import clean
from agentenkit.embeddings import Embedder, EmbeddingFailed

BATCH = 256
MAX_PAUSE_SECONDS = 300
# Failures that one text may cause. A server may also crash on a text, which shows when it does so again and again.
REFUSALS = ("rejected", "content", "context_length")
CRASHES_BEFORE_SPLITTING = 3


def waiting(vector_set: VectorSet) -> QuerySet[Passage]:
    return Passage.objects.filter(index=vector_set.index_id, pk__gt=vector_set.embedded_to).order_by("pk")


def is_due(knowledge: Knowledge, index: Index) -> bool:
    sets = list(index.vector_sets.all())
    if not (embedder := embedder_of(knowledge)):
        return bool(sets)
    identity = embedder.identity
    if not (own := next((each for each in sets if each.key == identity), None)):
        return True
    if own.retry_at and own.retry_at > timezone.now():
        return False
    return not own.active or waiting(own).exists()


def remove_sets(sets: QuerySet[VectorSet], lock: HeldLock) -> None:
    for vector_set in sets:
        with transaction.atomic():
            lock.check()
            storage.remove_vectors(vector_set)
            vector_set.delete()


class Embedding:
    """Use it only while `lock` is held."""

    def __init__(self, indexer: Indexer, embedder: Embedder) -> None:
        knowledge, index = indexer.knowledge, indexer.index
        self.embedder, self.index, self.lock, self.thorough = embedder, index, indexer.lock, indexer.thorough
        # The first set answers while it is being filled.
        defaults = {"embedder": description_of(knowledge), "active": not index.vector_sets.filter(active=True).exists()}
        self.set = index.vector_sets.get_or_create(key=embedder.identity, defaults=defaults)[0]
        self.embedded = 0

    def step(self) -> bool:
        """Embed one batch. False if none was left. Raises `EmbeddingFailed`, having saved what it got."""
        if passages := list(waiting(self.set).select_related("document")[: min(self.embedder.batch_size, BATCH)]):
            self._embed(passages)
        return bool(passages)

    def retry_refused(self) -> None:
        refused = self.index.passages.filter(refused=True, pk__lte=self.set.embedded_to).select_related("document")
        after = 0
        while passages := list(refused.filter(pk__gt=after).order_by("pk")[:BATCH]):
            self._embed(passages)
            after = passages[-1].pk

    def activate(self) -> None:
        """Call it when every passage has its vector."""
        if not self.set.active:
            storage.optimize(self.index)
            with transaction.atomic():
                self.lock.check()
                self.index.vector_sets.update(active=False)
                self.set.active = True
                self.set.save(update_fields=["active"])
        remove_sets(self.index.vector_sets.filter(active=False), self.lock)

    def _embed(self, passages: list[Passage]) -> None:
        vectors = self._known(passages)
        texts = {each.digest: each.content for each in passages if each.digest not in vectors}
        try:
            for key, vector in self._vectors(list(texts.items())):
                vectors[key] = vector
        except EmbeddingFailed as error:
            # Passages are done in order, so those after the first gap are left for the next attempt.
            done = next((at for at, each in enumerate(passages) if each.digest not in vectors), len(passages))
            self._save(passages[:done], vectors, error)
            raise
        self._save(passages, vectors, None)

    def _known(self, passages: list[Passage]) -> dict[int, Any]:
        """The vectors of earlier passages with the same content, by digest."""
        same = Passage.objects.filter(digest__in={each.digest for each in passages}, refused=False)
        firsts = same.values("index", "digest").annotate(first=Min("pk")).values_list("index", "first", "digest")
        # Filtered here, so that the database has only the index of digests to choose.
        digests = {pk: key for index, pk, key in firsts if index == self.index.pk and pk <= self.set.embedded_to}
        found = storage.get_vectors(self.set, list(digests)) if digests else {}
        return {digests[pk]: vector for pk, vector in found.items()}

    def _vectors(self, texts: list[tuple[int, str]]) -> Iterator[tuple[int, Any]]:
        """A text that the embedder will not take gets None, so that it does not hold up the others."""
        keys = [key for key, _text in texts]
        try:
            yield from zip(keys, self.embedder.embed_documents([text for _key, text in texts]), strict=True)
        except EmbeddingFailed as error:
            yield from zip(keys, error.vectors, strict=False)
            if not self._is_about_a_text(error):
                raise
            rest = texts[len(error.vectors) :]
            if len(rest) == 1:
                yield rest[0][0], None
            else:
                yield from self._vectors(rest[: len(rest) // 2])
                yield from self._vectors(rest[len(rest) // 2 :])

    def _is_about_a_text(self, error: EmbeddingFailed) -> bool:
        keeps_crashing = error.code == "unavailable" and (
            self.thorough or self.set.failures >= CRASHES_BEFORE_SPLITTING
        )
        if error.code not in REFUSALS and not keeps_crashing:
            return False
        try:
            self.embedder.embed_documents(["Hello"])
        except EmbeddingFailed:
            return False
        return True

    def _save(self, passages: list[Passage], vectors: dict[int, Any], error: EmbeddingFailed | None) -> None:
        own = self.set
        got = [each for each in passages if vectors[each.digest] is not None]
        flipped = [each for each in passages if each.refused != (vectors[each.digest] is None)]
        for each in flipped:
            each.refused = not each.refused
        # A passage that only a later embedder refused already has a vector here.
        again = [each.pk for each in got if each.pk <= own.embedded_to]
        have = storage.get_vectors(own, again) if again else {}
        got = [each for each in got if each.pk not in have]
        own.embedded_to = max([own.embedded_to, *(each.pk for each in passages)])
        own.error, own.failures, own.retry_at = "", own.failures + 1 if error else 0, None
        if error:
            pause = min(max(error.retry_after or 0, 2 ** min(own.failures, 10)), MAX_PAUSE_SECONDS)
            own.error, own.retry_at = clean(error)[:500], timezone.now() + timedelta(seconds=pause)
        with transaction.atomic():
            self.lock.check()
            if got:
                storage.add_vectors(own, [each.pk for each in got], [vectors[each.digest] for each in got])
            Passage.objects.bulk_update(flipped, ["refused"])
            own.save(update_fields=["embedded_to", "error", "failures", "retry_at"])
        self.embedded += len(got)
