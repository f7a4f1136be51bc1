"""Deletes what is old, in batches, while the site runs."""

import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet

from agentenkit.errors import Refused
from agentenkit.models import Counter, Run, SentEvent, Thread, Worker
from agentenkit.models.fields import database_time
from agentenkit.models.run import ACTIVE
from agentenkit.transitions.change import changing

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
    """Delete one of the sets that `prunable` gives. Yields how many each batch deleted."""
    remaining = rows.order_by("pk").values_list("pk", flat=True)
    keys = list(remaining[:batch])
    while keys:
        if rows.model is Thread:
            yield sum(_prune_thread(rows, key) for key in keys)
        else:
            yield rows.filter(pk__in=keys).delete()[0]
        keys = list(remaining.filter(pk__gt=keys[-1])[:batch])


def _prune_thread(old: QuerySet[Thread], thread_id: Any) -> bool:
    with suppress(Refused), changing(thread_id) as change:
        # Asked again under the lock: its user may just have sent a message.
        if old.filter(pk=thread_id).exists():
            change.delete_thread()
            return True
    return False
