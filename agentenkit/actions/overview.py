"""How the site is doing, as far as an operator's threads go."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Any

from django.conf import settings
from django.db.models import Avg, Count, DurationField, F, Q, QuerySet
from django.db.models.functions import TruncDate
from django.utils import timezone

from agentenkit.actions import oversight, usage
from agentenkit.definitions.context import User
from agentenkit.models import Run, Step, ToolCall
from agentenkit.models.run import ACTIVE

LONGEST_WAITS = 10


@dataclass(frozen=True)
class Day:
    date: date
    runs: int = 0
    failures: int = 0
    # The mean of its model calls.
    latency: timedelta | None = None
    micros: int = 0
    unpriced: int = 0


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


def model_calls(operator: User, days: int) -> QuerySet[Step]:
    return oversight.within(operator, usage.model_calls().filter(started_at__gte=first_moment(days)), "run__thread")


def by_day(operator: User, days: int) -> list[Day]:
    """Root runs count on the day they were created, and model calls on the day they began."""
    since = first_moment(days)
    runs = oversight.within(operator, Run.objects.filter(root=None, created_at__gte=since))
    counted = runs.values(day=TruncDate("created_at")).annotate(
        runs=Count("*"), failures=Count("status", filter=Q(status=Run.Status.FAILED))
    )
    calls = model_calls(operator, days).values(day=TruncDate("started_at"))
    summed = calls.annotate(
        latency=Avg(F("ended_at") - F("started_at"), output_field=DurationField()),
        micros=usage.SUMS["micros"],
        unpriced=usage.SUMS["unpriced"],
    )
    found: dict[date, dict[str, Any]] = {since.date() + timedelta(days=offset): {} for offset in range(days)}
    for row in map(dict[str, Any], [*counted, *summed]):
        found.get(row.pop("day"), {}).update(row)
    return [Day(day, **figures) for day, figures in found.items()]


def load(operator: User) -> Load:
    active = oversight.within(operator, Run.objects.filter(status__in=ACTIVE))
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
    return oversight.within(operator, waiting).order_by("created_at")[:LONGEST_WAITS]
