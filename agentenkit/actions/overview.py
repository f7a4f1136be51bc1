"""The figures of the overview page, limited to an operator's threads."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from datetime import date, datetime, time, timedelta
from typing import Any

from django.conf import settings
from django.db.models import Count, DurationField, F, Q, QuerySet, Sum
from django.db.models.functions import TruncDate
from django.utils import timezone

from agentenkit.actions import ledger, operator_access, usage
from agentenkit.definitions.context import User
from agentenkit.models import Feedback, LedgerEntry, Run, Step, ToolCall
from agentenkit.models.run import ACTIVE, NO_AGENT, not_in_trial

LONGEST_WAITS = 10
CALL_SUMS = {
    "duration": Sum(F("ended_at") - F("started_at"), output_field=DurationField(), default=timedelta()),
    **{name: usage.SUMS[name] for name in ("calls", "micros", "unpriced")},
}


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
    thumbs_up: int = 0
    thumbs_down: int = 0

    @property
    def satisfaction(self) -> float:
        return self.thumbs_up / (self.thumbs_up + self.thumbs_down) if self.thumbs_up else 0

    @property
    def latency(self) -> float:
        """The mean duration of a model call, in seconds."""
        return self.duration.total_seconds() / self.calls if self.calls else 0


@dataclass(frozen=True)
class RunCounts:
    queued: int
    scheduled: int
    running: int
    waiting: int


def period_start(days: int) -> datetime:
    """The first midnight of the last `days` days, today included, in the current time zone."""
    now = timezone.localtime() if settings.USE_TZ else timezone.now()
    return datetime.combine(now.date() - timedelta(days=days - 1), time.min, now.tzinfo)


def model_calls(operator: User, days: int) -> tuple[QuerySet[Step], QuerySet[LedgerEntry]]:
    """Those of existing threads, and those of deleted ones."""
    since = period_start(days)
    deleted = ledger.entries(operator).filter(kind=LedgerEntry.Kind.MODEL_CALL, started_at__gte=since)
    return _steps(operator, since), deleted


def _steps(operator: User, since: datetime) -> QuerySet[Step]:
    steps = usage.model_calls().filter(not_in_trial(), started_at__gte=since)
    return operator_access.within(operator, steps, "run__thread")


def by_day(operator: User, days: int) -> list[Day]:
    """Root runs count on the day they were created, model calls on the day they began, and ratings when given."""
    since = period_start(days)
    runs = Run.objects.filter(~NO_AGENT, root=None, trial=False, created_at__gte=since)
    run_sums = {"runs": Count("*"), "failures": Count("created_at", filter=Q(status=Run.Status.FAILED))}
    ratings = Feedback.objects.filter(not_in_trial(), updated_at__gte=since)
    rows: list[Any] = [
        *operator_access.within(operator, runs).values(day=TruncDate("created_at")).annotate(**run_sums),
        *_steps(operator, since).values(day=TruncDate("started_at")).annotate(**CALL_SUMS),
        *operator_access.within(operator, ratings).values(day=TruncDate("updated_at")).annotate(**Feedback.COUNTS),
        *_deleted_by_day(operator, since),
    ]
    found = {day: Day(day) for day in (since.date() + timedelta(days=offset) for offset in range(days))}
    for row in rows:
        if day := found.get(row.pop("day")):
            found[day.date] = replace(day, **{name: getattr(day, name) + value for name, value in row.items()})
    return list(found.values())


def _deleted_by_day(operator: User, since: datetime) -> Iterator[dict[str, Any]]:
    # Naming the kinds lets the database use its index.
    entries = ledger.entries(operator).filter(kind__in=LedgerEntry.Kind.values, started_at__gte=since)
    groups: Iterable[Any] = entries.values("kind", "failed", day=TruncDate("started_at")).annotate(**CALL_SUMS)
    for row in groups:
        kind, failed, count = row.pop("kind"), row.pop("failed"), row["calls"]
        if kind == LedgerEntry.Kind.RUN:
            yield {"day": row["day"], "runs": count, "failures": count if failed else 0}
        elif kind == LedgerEntry.Kind.RATING:
            yield {"day": row["day"], "thumbs_down" if failed else "thumbs_up": count}
        else:
            yield row


def total(days: list[Day]) -> Day:
    """The figures of all the days together, under the date of the first."""
    first, *others = days
    names = [field.name for field in fields(Day) if field.name != "date"]
    return replace(first, **{name: sum((getattr(day, name) for day in others), getattr(first, name)) for name in names})


def run_counts(operator: User) -> RunCounts:
    active = operator_access.within(operator, Run.objects.filter(status__in=ACTIVE, trial=False))
    # An alias may not have the name of a field.
    counts = active.aggregate(
        queued=Count("pk", filter=Q(status=Run.Status.QUEUED, scheduled__isnull=True)),
        running=Count("pk", filter=Q(status=Run.Status.RUNNING)),
        waiting=Count("pk", filter=Q(status=Run.Status.WAITING)),
        later=Count("pk", filter=Q(scheduled__isnull=False)),
    )
    return RunCounts(scheduled=counts.pop("later"), **counts)


def longest_waits(operator: User) -> QuerySet[ToolCall]:
    """A wait for a subagent is left out, since the subagent's own wait is the cause."""
    waiting = ToolCall.objects.filter(status=ToolCall.Status.WAITING).exclude(reason=ToolCall.Reason.SUBAGENT)
    return operator_access.within(operator, waiting).order_by("created_at")[:LONGEST_WAITS]
