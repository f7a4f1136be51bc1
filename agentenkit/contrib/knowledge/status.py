"""How far an index is from its table, for the admin and the command."""

from dataclasses import dataclass, field
from datetime import datetime

from django.db.models import Q, QuerySet

from agentenkit.background import on_primary
from agentenkit.contrib.knowledge import embedding
from agentenkit.contrib.knowledge.base import Knowledge
from agentenkit.contrib.knowledge.embedders import embedder_of
from agentenkit.contrib.knowledge.models import Change, Document, Index, Passage
from agentenkit.db.querysets import distinct_rows


@dataclass
class Status:
    knowledge: Knowledge
    # Counts of rows. Those that nobody may find are left out.
    indexed: int = 0
    behind: int = 0
    failed: int = 0
    left_out: int = 0
    passages: int = 0
    unembedded: int = 0
    # Whether searches still use an earlier embedder's vectors.
    rebuilding: bool = False
    scanned_at: datetime | None = None
    errors: list[str] = field(default_factory=list)

    @property
    def counts(self) -> list[int]:
        return [self.indexed, self.behind, self.failed, self.left_out, self.passages, self.unembedded]


def failures(index: Index) -> QuerySet[Document]:
    refused = Passage.objects.filter(index=index, refused=True).values("document")
    return index.documents.filter(~Q(error="") | Q(pk__in=refused)).order_by("pk")


@on_primary()
def status_of(knowledge: Knowledge) -> Status:
    status = Status(knowledge)
    rows = distinct_rows(knowledge.get_indexed_queryset()).count()
    status.left_out, status.behind = knowledge.model._base_manager.count() - rows, rows
    if not (index := knowledge.stored_index().first()):
        return status
    documents, status.failed = index.documents.count(), failures(index).count()
    status.indexed, status.passages = documents - status.failed, index.passages.count()
    noted = Change.objects.filter(name=index.name).values("key").distinct().count()
    status.behind = max(noted, abs(rows - documents))
    status.scanned_at, errors = index.scanned_at, [index.error]
    if embedder := embedder_of(knowledge):
        own = index.vector_sets.filter(key=embedder.identity).first()
        status.unembedded = embedding.waiting(own).count() if own else status.passages
        status.rebuilding = index.vector_sets.filter(active=True).exclude(key=embedder.identity).exists()
        errors.append(own.error if own else "")
    status.errors = list(filter(None, errors))
    return status
