"""The progress and cost of batches, and cancelling or retrying many runs. All within an operator's threads."""

import time
import uuid
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.db.models import Count, F, Max, Min, OuterRef, Q, QuerySet, Subquery, UUIDField
from django.db.models.functions import Coalesce
from django.db.models.lookups import IsNull

from agentenkit.actions import operator_access, run_control, usage
from agentenkit.definitions.context import User
from agentenkit.definitions.policy import MODERATE
from agentenkit.errors import Refused
from agentenkit.models import AuditRecord, Run
from agentenkit.models.run import ACTIVE
from agentenkit.models.search import has_words
from agentenkit.transitions.audit import audit

Status = Run.Status
# How long one request works on runs. It is well under the 30 seconds after which gunicorn kills a worker.
SLICE_SECONDS = 3.0
# A retry continues the same turn of the same thread.
RETRIES = Run.objects.filter(
    thread=OuterRef("thread"), root=None, turn_seq=OuterRef("turn_seq"), seq__gt=OuterRef("seq")
)
# True of a root run unless it was retried. PostgreSQL would plan `~Exists` as a join, which takes quadratic time while
# its statistics do not know of a new batch. A subquery that gives a value is one index lookup for each run.
IS_LATEST = IsNull(Subquery(RETRIES.values("seq")[:1]), True)
IS_RETRIED = IsNull(IS_LATEST.lhs, False)


@dataclass
class Summary:
    name: str
    created_at: datetime
    # When the last of its runs ended. None while some are active.
    ended_at: datetime | None = None
    # How many records' latest runs have each status.
    counts: Counter[str] = field(default_factory=Counter)
    used: usage.Usage = field(default_factory=usage.Usage)

    @property
    def total(self) -> int:
        return self.counts.total()

    @property
    def ended(self) -> int:
        return self.total - sum(self.counts[status] for status in ACTIVE)


def batched_runs(operator: User) -> QuerySet[Run]:
    # The condition of the partial index, which SQLite uses only if the query repeats it.
    return operator_access.within(operator, Run.objects.exclude(batch=""))


def names(operator: User, search: str = "") -> QuerySet[Run, str]:
    """The batch with the newest run is first."""
    found = batched_runs(operator).filter(has_words(["batch"], search)).values("batch").annotate(last=Max("created_at"))
    return found.order_by("-last", "batch").values_list("batch", flat=True)


def summaries(operator: User, batches: Collection[str]) -> list[Summary]:
    """In three queries. A batch in which the operator moderates nothing is left out."""
    runs = batched_runs(operator).filter(batch__in=batches)
    times = runs.values_list("batch").annotate(Min("created_at"), Max("ended_at"))
    found = {name: Summary(name, created_at, ended_at) for name, created_at, ended_at in times}
    runs = runs.filter(batch__in=found)
    for name, status, count in runs.filter(IS_LATEST).values_list("batch", "status").annotate(Count("pk")):
        found[name].counts[status] = count
        if status in ACTIVE:
            found[name].ended_at = None
    # Found by thread, since `root` has no index. A thread may also have runs that are in no batch, or in another.
    calls = usage.model_calls().filter(run__thread__in=runs.values("thread"))
    root = Run.objects.filter(pk=Coalesce(OuterRef("run__root"), OuterRef("run"), output_field=UUIDField()))
    for row in calls.values(key=Subquery(root.values("batch"))).annotate(**usage.SUMS):
        if row["key"] in found:
            found[row["key"]].used = usage.Usage(**row | {"key": None})
    return [found[name] for name in batches if name in found]


def failures(operator: User, batch: str) -> list[Any]:
    """Each `error_code` of the records that are failed now, with its `count` and one run's error as an `example`."""
    failed = batched_runs(operator).filter(IS_LATEST, batch=batch, status=Status.FAILED)
    causes = failed.values("error_code").annotate(count=Count("pk"), example=Max("error"))
    return list(causes.order_by("-count", "error_code"))


def holds(operator: User, batch: str) -> list[tuple[str, int]]:
    """How many queued runs are held for each reason."""
    held = batched_runs(operator).filter(batch=batch, status=Status.QUEUED).exclude(hold="")
    return list(held.values_list("hold").annotate(Count("pk")).order_by("hold"))


@dataclass(frozen=True)
class Operation:
    # The runs to which it applies. Applying it to a run takes the run out of these.
    condition: Q
    apply: Callable[[User, Run], object]


OPERATIONS = {
    "cancel": Operation(
        Q(status__in=ACTIVE, stop_requested=False), lambda operator, run: run_control.stop_run(run, operator=operator)
    ),
    "retry": Operation(
        Q(status__in=[Status.FAILED, Status.CANCELLED], thread__run=F("pk")),
        lambda operator, run: run_control.retry(operator, run.thread_id, operator=True),
    ),
}


@dataclass
class Progress:
    """How far an operation on many runs has got. Each request does one slice of it, and passes this to the next."""

    # Later runs are left alone, so that a retry that fails again is not retried by the same operation.
    until: datetime
    # Runs are taken in the order of their ids. This is the last one that was tried.
    after: uuid.UUID | None = None
    done: int = 0
    # How many runs were refused, by message.
    refused: Counter[str] = field(default_factory=Counter)
    # How many were asked to stop, and were still with their worker. They do not count as done.
    stopping: int = 0


def remaining(operator: User, operation: str, runs: QuerySet[Run], progress: Progress) -> QuerySet[Run]:
    runs = operator_access.within(operator, runs).filter(OPERATIONS[operation].condition)
    runs = runs.filter(created_at__lte=progress.until)
    return runs.filter(pk__gt=progress.after) if progress.after else runs


def apply_slice(operator: User, operation: str, runs: QuerySet[Run], progress: Progress) -> int:
    """Cancel or retry runs for `SLICE_SECONDS`, each in its own transaction. Return how many remain."""
    operator_access.require(operator, MODERATE)
    chosen, deadline = OPERATIONS[operation], time.monotonic() + SLICE_SECONDS
    ids = list(remaining(operator, operation, runs, progress).order_by("pk").values_list("pk", flat=True))
    for tried, pk in enumerate(ids, 1):
        # Read it again, since a worker or a second click may have changed it.
        if run := Run.objects.filter(chosen.condition, pk=pk).first():
            try:
                applied = bool(chosen.apply(operator, run))
                stopping = applied and Run.objects.filter(pk=pk, status__in=ACTIVE, stop_requested=True).exists()
                progress.stopping += stopping
                progress.done += applied and not stopping
            except Refused as refusal:
                progress.refused[refusal.message] += 1
        progress.after = pk
        if time.monotonic() >= deadline:
            return len(ids) - tried
    return 0


def apply_to_batch(operator: User, operation: str, batch: str, progress: Progress) -> int:
    """As `apply_slice`. The audit log records the start and the end, so that `unfinished` can tell of a missing end."""
    operator_access.require(operator, MODERATE)
    if progress.after is None:
        audit(f"batch_{operation}", operator, target=batch)
    if not (left := apply_slice(operator, operation, batched_runs(operator).filter(batch=batch), progress)):
        audit("batch_done", operator, target=batch)
    return left


def unfinished(operator: User, batch: str) -> tuple[str, int] | None:
    """The operation that this operator began on the batch and did not finish, and how many runs it has left."""
    actions = [f"batch_{name}" for name in [*OPERATIONS, "done"]]
    last = AuditRecord.objects.filter(actor=str(operator.pk), action__in=actions, target=batch).order_by("pk").last()
    if last is None or (operation := last.action.removeprefix("batch_")) not in OPERATIONS:
        return None
    left = remaining(operator, operation, Run.objects.filter(batch=batch), Progress(last.created_at)).count()
    return (operation, left) if left else None
