"""Deletes what is old, in batches, while the site runs."""

import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db import router
from django.db.models import Exists, OuterRef, QuerySet

from agentenkit.actions import cascades
from agentenkit.actions.moderation import with_removable_content
from agentenkit.actions.threads import remove_thread
from agentenkit.db.clock import database_time
from agentenkit.db.querysets import in_chunks
from agentenkit.errors import Refused
from agentenkit.models import AuditRecord, Counter, Run, SentEvent, Thread, Worker
from agentenkit.models.audit import DeletedThread
from agentenkit.models.run import ACTIVE
from agentenkit.transitions.change import lock_thread

BATCH = 500
DEAD_WORKER_SECONDS = 3600


def prunable(before: datetime) -> dict[str, QuerySet[Any]]:
    """What `prune` deletes. Memories and the audit record stay."""
    active = Run.objects.filter(thread=OuterRef("pk"), status__in=ACTIVE)
    return {
        "threads": Thread.objects.filter(~Exists(active), updated_at__lt=before),
        "sent events": SentEvent.objects.filter(created_at__lt=before, delivered=True),
        "counters": Counter.objects.filter(expires__lt=time.time()),
        "workers": Worker.objects.filter(seen_at__lt=database_time(-DEAD_WORKER_SECONDS)),
    }


def prune(rows: QuerySet[Any], batch: int = BATCH) -> Iterator[int]:
    """Delete the rows, or empty the content of audit records. Yields the number of rows in each batch."""
    remaining = rows.order_by("pk").values_list("pk", flat=True)
    keys = list(remaining[:batch])
    while keys:
        if rows.model is Thread:
            yield sum(_prune_thread(rows, key) for key in keys)
        elif rows.model is AuditRecord:
            yield rows.filter(pk__in=keys).update(content={})
        else:
            yield rows.filter(pk__in=keys).delete()[0]
        keys = list(remaining.filter(pk__gt=keys[-1])[:batch])


def _prune_thread(old: QuerySet[Thread], thread_id: Any) -> bool:
    with suppress(Refused), lock_thread(thread_id) as change:
        # Checked again under the lock: its user may just have sent a message.
        if old.filter(pk=thread_id).exists():
            change.delete_thread()
            return True
    return False


def old_audit_content(before: datetime) -> QuerySet[AuditRecord]:
    return with_removable_content(AuditRecord.objects.filter(created_at__lt=before))


def forget_deleted_threads(before: datetime) -> None:
    """Delete each `DeletedThread` that has no audit content or sent event left."""
    audited = AuditRecord.objects.filter(thread_id=OuterRef("thread_id")).exclude(content={})
    for thread in in_chunks(DeletedThread.objects.filter(~Exists(audited), deleted_at__lt=before)):
        if not SentEvent.objects.filter(key__in=thread.event_keys).exists():
            thread.delete()


def orphans() -> Iterator[Thread]:
    """Threads whose subject was deleted by SQL or by the thread's own tool, so that they were not deleted with it."""
    subjects = Thread.objects.exclude(subject="").order_by("subject").values_list("subject", flat=True).distinct()
    last = ""
    while keys := list(subjects.filter(subject__gt=last)[:BATCH]):
        for label in {key.partition(":")[0] for key in keys} & cascades.connected_labels:
            pks = [key.partition(":")[2] for key in keys if key.startswith(f"{label}:")]
            found = Thread.objects.filter(subject__in=[f"{label}:{pk}" for pk in _missing(label, pks)])
            # A run whose own tool deleted the subject has yet to tell the user.
            yield from found.exclude(run__status=Run.Status.RUNNING).only("updated_at")
        last = keys[-1]


def _missing(label: str, pks: list[str]) -> list[str]:
    """The keys that have no row. One that cannot be parsed is skipped: the model's key type may have changed."""
    model = apps.get_model(label)
    if not model._meta.pk.concrete:
        # A composite key cannot be read back from its text.
        return []
    wanted = {}
    for pk in pks:
        with suppress(ValidationError):
            wanted[pk] = model._meta.pk.to_python(pk)
    rows = model._base_manager.using(router.db_for_write(model)).filter(pk__in=wanted.values())
    found = set(rows.values_list("pk", flat=True))
    return [pk for pk, value in wanted.items() if value not in found]


def delete_threads(threads: list[Thread], batch: int = BATCH) -> Iterator[int]:
    """Yields how many each batch deleted."""
    for start in range(0, len(threads), batch):
        for thread in threads[start : start + batch]:
            with suppress(Refused):
                remove_thread(thread)
        yield len(threads[start : start + batch])
