"""How the site is doing, as far as an operator's threads go."""

from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from typing import Any

from django.conf import settings
from django.db.models import Count, DurationField, F, Q, QuerySet, Sum
from django.db.models.functions import TruncDate
from django.utils import timezone

from agentenkit.actions import ledger, operator_access, usage
from agentenkit.definitions.context import User
from agentenkit.models import LedgerEntry, Run, Step, ToolCall
from agentenkit.models.run import ACTIVE

LONGEST_WAITS = 10


@dataclass(frozen=True)
class Day:
    date: date
    runs: int = 0
    failures: int = 0
    # Its model calls, and how long they took in all.
    calls: int = 0
    duration: timedelta = timedelta()
    micros: int = 0
    unpriced: int = 0

    @property
    def latency(self) -> timedelta | None:
        return self.duration / self.calls if self.calls else None


@dataclass(frozen=True)
class Load:
    queued: int
    later: int
    running: int
    waiting: int


def first_moment(days: int) -> datetime:
    """The midnight that begins the last so many days, today among them, in the current time zone."""
    now = timezone.localtime() if settings.USE_TZ else timezone.now()
    return datetime.combine(now.date() - timedelta(days=days - 1), time.min, now.tzinfo)


def model_calls(operator: User, days: int) -> tuple[QuerySet[Step], QuerySet[LedgerEntry]]:
    """Those of existing threads, and those of deleted ones."""
    since = first_moment(days)
    return (
        operator_access.within(operator, usage.model_calls().filter(started_at__gte=since), "run__thread"),
        ledger.entries(operator).filter(kind=LedgerEntry.Kind.MODEL_CALL, started_at__gte=since),
    )


def by_day(operator: User, days: int) -> list[Day]:
    """Root runs count on the day they were created, and model calls on the day they began."""
    since = first_moment(days)
    runs = operator_access.within(operator, Run.objects.filter(root=None, created_at__gte=since))
    deleted_runs = ledger.entries(operator).filter(kind=LedgerEntry.Kind.RUN, started_at__gte=since)
    rows: list[Any] = [
        *_runs_by_day(runs, "created_at", failed=Q(status=Run.Status.FAILED)),
        *_runs_by_day(deleted_runs, "started_at", failed=Q(failed=True)),
        *(row for calls in model_calls(operator, days) for row in _calls_by_day(calls)),
    ]
    found = {day: Day(day) for day in (since.date() + timedelta(days=offset) for offset in range(days))}
    for row in rows:
        if day := found.get(row.pop("day")):
            found[day.date] = replace(day, **{name: getattr(day, name) + value for name, value in row.items()})
    return list(found.values())


def _runs_by_day(runs: QuerySet[Any], created: str, *, failed: Q) -> Any:
    return runs.values(day=TruncDate(created)).annotate(runs=Count("*"), failures=Count(created, filter=failed))


def _calls_by_day(calls: QuerySet[Any]) -> Any:
    return calls.values(day=TruncDate("started_at")).annotate(
        duration=Sum(F("ended_at") - F("started_at"), output_field=DurationField(), default=timedelta()),
        **{name: usage.SUMS[name] for name in ("calls", "micros", "unpriced")},
    )


def load(operator: User) -> Load:
    active = operator_access.within(operator, Run.objects.filter(status__in=ACTIVE))
    return Load(
        **active.aggregate(
            queued=Count("pk", filter=Q(status=Run.Status.QUEUED, scheduled__isnull=True)),
            later=Count("pk", filter=Q(scheduled__isnull=False)),
            running=Count("pk", filter=Q(status=Run.Status.RUNNING)),
            waiting=Count("pk", filter=Q(status=Run.Status.WAITING)),
        )
    )


def longest_waits(operator: User) -> QuerySet[ToolCall]:
    """A wait for a subagent is left out, since the subagent's own wait is the cause."""
    waiting = ToolCall.objects.filter(status=ToolCall.Status.WAITING).exclude(reason=ToolCall.Reason.SUBAGENT)
    return operator_access.within(operator, waiting).order_by("created_at")[:LONGEST_WAITS]
