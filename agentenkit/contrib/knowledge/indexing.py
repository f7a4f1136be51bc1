"""Brings an index up to date, in steps that each commit, so that any process can go on where another stopped."""

import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from agentenkit.background import HeldLock
from agentenkit.contrib.knowledge import storage
from agentenkit.contrib.knowledge.base import Knowledge
from agentenkit.contrib.knowledge.changes import key_of
from agentenkit.contrib.knowledge.documents import index_rows, remove_documents
from agentenkit.contrib.knowledge.models import Change, Document, Index
from agentenkit.contrib.knowledge.sources import with_relations
from agentenkit.db.querysets import distinct_rows

BATCH = 250
# The pause between scans is at least this, and long enough that scanning takes a fiftieth of the time.
SCAN_SECONDS = 15
SCAN_PAUSE_FACTOR = 50


class Indexer:
    """Use it only while `lock` is held."""

    def __init__(self, knowledge: Knowledge, lock: HeldLock, *, thorough: bool = False) -> None:
        self.knowledge, self.lock, self.thorough = knowledge, lock, thorough
        label = knowledge.model._meta.label_lower
        self.index = Index.objects.get_or_create(name=knowledge.name, model=label)[0]
        self.checked = self.changed = self.removed = self.embedded = 0

    def rows(self) -> QuerySet[Any]:
        return distinct_rows(self.knowledge.get_indexed_queryset()).order_by("pk")

    def apply_changes(self) -> bool:
        """Index some of the rows that were saved or deleted. False if there were none."""
        changes = dict(Change.objects.filter(name=self.index.name).order_by("pk").values_list("pk", "key")[:BATCH])
        if changes:
            keys = set(changes.values())
            rows = self._by_key(self._with_keys(keys))
            self._remove(list(Document.objects.filter(index=self.index, key__in=keys - rows.keys())))
            self.changed += index_rows(self.knowledge, self.index, self.lock, rows, thorough=True)
            Change.objects.filter(pk__in=changes).delete()
        return bool(changes)

    def restart_scan(self) -> None:
        self.index.scan_document, self.index.scan_key, self.index.scan_seconds = 0, None, 0

    def scan(self) -> bool:
        """Compare one more page with the host's table: first the documents, then the rows. False after the last."""
        index, began, changed = self.index, time.monotonic(), self.changed + self.removed
        if more := index.scan_document is not None:
            self._scan_documents()
        else:
            more = self._scan_rows()
        # Only comparing counts towards the pause, since the next scan will not have to index the same rows.
        if changed == self.changed + self.removed:
            index.scan_seconds += time.monotonic() - began
        else:
            storage.update_statistics()
        if not more:
            index.scanned_at, index.error = timezone.now(), ""
            pause = max(SCAN_SECONDS, index.scan_seconds * SCAN_PAUSE_FACTOR)
            index.scan_at = index.scanned_at + timedelta(seconds=pause)
            self.restart_scan()
        with transaction.atomic():
            self.lock.check()
            index.save(update_fields=["scan_document", "scan_key", "scan_seconds", "scan_at", "scanned_at", "error"])
        return more

    def _scan_documents(self) -> None:
        later = Document.objects.filter(index=self.index, pk__gt=self.index.scan_document or 0)
        documents = list(later.order_by("pk")[:BATCH])
        found = self._with_keys(each.key for each in documents).values_list("pk", flat=True)
        keys = {key_of(self.knowledge.model, pk) for pk in found}
        self._remove([each for each in documents if each.key not in keys])
        self.index.scan_document = documents[-1].pk if len(documents) == BATCH else None

    def _scan_rows(self) -> bool:
        after = self.index.scan_key
        rows = self._by_key((self.rows() if after is None else self.rows().filter(pk__gt=after))[:BATCH])
        self.changed += index_rows(self.knowledge, self.index, self.lock, rows, thorough=self.thorough)
        self.checked += len(rows)
        self.index.scan_key = next(reversed(rows), None)
        return len(rows) == BATCH

    def _with_keys(self, keys: Iterable[str]) -> QuerySet[Any]:
        pks = []
        for key in keys:
            # It may be from before the class's model, or that model's primary key, was changed.
            with suppress(ValidationError):
                pks.append(self.knowledge.model._meta.pk.to_python(key))
        return self.rows().filter(pk__in=pks)

    def _by_key(self, rows: QuerySet[Any]) -> dict[str, Any]:
        return {key_of(self.knowledge.model, row.pk): row for row in with_relations(self.knowledge, rows)}

    def _remove(self, documents: list[Document]) -> None:
        remove_documents(self.index, self.lock, documents)
        self.removed += len(documents)
