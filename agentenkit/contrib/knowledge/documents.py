"""Makes the documents and passages of some rows agree with those rows."""

import logging
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from django.db import InterfaceError, OperationalError, transaction

from agentenkit.background import HeldLock
from agentenkit.contrib.knowledge import storage
from agentenkit.contrib.knowledge.base import Knowledge
from agentenkit.contrib.knowledge.models import Document, Index, Passage
from agentenkit.contrib.knowledge.search import keywords
from agentenkit.contrib.knowledge.sources import Source, clean, digest
from agentenkit.contrib.knowledge.splitting import split

logger = logging.getLogger(__name__)

# Limits of one transaction, which on SQLite holds up the host's writes; and of the work that a crash loses.
MAX_PASSAGES = 500
MAX_SECONDS = 2
UPDATED = ["title", "language", "digest", "files_digest", "error", "retry"]


@dataclass
class Writes:
    documents: list[Document] = field(default_factory=list)
    added: list[Passage] = field(default_factory=list)
    moved: list[Passage] = field(default_factory=list)
    removed: list[Passage] = field(default_factory=list)
    # Kept passages whose language changed, so that they need other keywords.
    restemmed: list[Passage] = field(default_factory=list)
    began: float = field(default_factory=time.monotonic)

    def is_full(self) -> bool:
        passages = len(self.added) + len(self.removed) + len(self.restemmed)
        return passages >= MAX_PASSAGES or time.monotonic() - self.began > MAX_SECONDS


def index_rows(knowledge: Knowledge, index: Index, lock: HeldLock, rows: Mapping[str, Any], *, thorough: bool) -> int:
    """`rows` are by key. With `thorough`, files are compared too, and failed rows read again. Counts the changed."""
    stored = {each.key: each for each in Document.objects.filter(index=index, key__in=rows)}
    writes, changed = Writes(), 0
    for key, instance in rows.items():
        old = stored.get(key)
        number = instance.pk if isinstance(instance.pk, int) else None
        new = Document(pk=old.pk if old else None, index_id=index.pk, key=key, number=number, language="")
        try:
            source = Source(knowledge, instance)
            if old and _is_current(old, source, thorough=thorough):
                continue
            earlier = _passages_of([old] if old else [])
            passages = _read(source, new, earlier)
            if old and source.retry and old.digest == source.digest:
                # The storage is away. The row still names the same files, so their passages and vectors stay.
                passages = earlier
        except (InterfaceError, OperationalError):
            raise
        except Exception as error:
            new.digest, new.error = None, clean(repr(error))[:500]
            if old and old.error == new.error:
                continue
            logger.exception("The row %s of %r cannot be indexed.", key, knowledge.name)
            earlier, passages = _passages_of([old] if old else []), []
        _compare(earlier, passages, writes)
        writes.documents.append(new)
        changed += 1
        if writes.is_full():
            _save(index, lock, writes)
            writes = Writes()
    _save(index, lock, writes)
    return changed


def remove_documents(index: Index, lock: HeldLock, documents: Collection[Document]) -> None:
    if not documents:
        return
    # Passages go first, and a document that is left by a crash has no digest, so it is read again if its row is back.
    chosen = Document.objects.filter(pk__in=[each.pk for each in documents])
    while True:
        with transaction.atomic():
            lock.check()
            _remove(index, passages := _passages_of(documents, MAX_PASSAGES))
            if len(passages) < MAX_PASSAGES:
                chosen.delete()
                return
            chosen.update(digest=None)


def _is_current(document: Document, source: Source, *, thorough: bool) -> bool:
    if document.digest != source.digest or document.retry or (thorough and document.error):
        return False
    return (not thorough and source.has_remote_files()) or document.files_digest == source.files_digest()


def _passages_of(documents: Iterable[Document], limit: int | None = None) -> list[Passage]:
    by_id = {each.pk: each for each in documents}
    if not by_id:
        return []
    passages = list(Passage.objects.filter(document__in=by_id).order_by("document", "position")[:limit])
    for passage in passages:
        passage.document = by_id[passage.document_id]
    return passages


def _read(source: Source, document: Document, earlier: list[Passage]) -> list[Passage]:
    """Fills in the document, and returns the passages that it should have."""
    document.title, document.language, document.files_digest = source.title, source.language, source.files_digest()
    earlier_texts = defaultdict(list)
    for each in earlier:
        earlier_texts[each.section, each.page].append(each.text)
    passages: list[Passage] = []
    for section in source.sections():
        place = {"section": section.path, "page": section.page}
        for text in split(section.text, source.knowledge.passage_chars, earlier_texts[section.path, section.page]):
            passage = Passage(index_id=document.index_id, document=document, position=len(passages), text=text, **place)
            passage.digest = digest(passage.content)
            passages.append(passage)
    document.digest, document.retry = source.digest, source.retry
    document.error = clean(" ".join(source.errors))[:500]
    return passages


def _compare(earlier: list[Passage], passages: list[Passage], writes: Writes) -> None:
    """A passage that is the same keeps its row, and so its vector."""

    def identity(passage: Passage) -> tuple[str, ...]:
        return passage.document.title, passage.section, passage.text

    unused = defaultdict(list)
    for old in reversed(earlier):
        unused[identity(old)].append(old)
    for new in passages:
        if not (same := unused.get(identity(new))):
            writes.added.append(new)
            continue
        old = same.pop()
        if old.document.language != new.document.language:
            old.document = new.document
            writes.restemmed.append(old)
        if (old.position, old.page) != (new.position, new.page):
            old.position, old.page = new.position, new.page
            writes.moved.append(old)
    writes.removed += [old for group in unused.values() for old in group]


def _save(index: Index, lock: HeldLock, writes: Writes) -> None:
    if not writes.documents:
        return
    with transaction.atomic():
        lock.check()
        Document.objects.bulk_create(
            writes.documents, update_conflicts=True, unique_fields=["index", "key"], update_fields=UPDATED
        )
        Passage.objects.bulk_update(writes.moved, ["position", "page"], batch_size=100)
        _remove(index, writes.removed)
        if writes.restemmed:
            keywords.remove([each.pk for each in writes.restemmed])
            keywords.add(index, writes.restemmed)
        for start in range(0, len(writes.added), MAX_PASSAGES):
            storage.add_passages(index, Passage.objects.bulk_create(writes.added[start : start + MAX_PASSAGES]))


def _remove(index: Index, passages: list[Passage]) -> None:
    for start in range(0, len(passages), MAX_PASSAGES):
        storage.remove_passages(index, some := passages[start : start + MAX_PASSAGES])
        Passage.objects.filter(pk__in=[each.pk for each in some]).delete()
