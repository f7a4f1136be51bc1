"""Satisfaction and cost by version."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Case, Count, Exists, OuterRef, Q, QuerySet, Subquery, Sum, When
from django.db.models.fields.json import KeyTextTransform
from django.db.models.functions import Coalesce

from agentenkit.models import Feedback, Run, Step


@dataclass
class Figures:
    runs: int = 0
    failed: int = 0
    thumbs_up: int = 0
    thumbs_down: int = 0
    micros: int = 0
    unpriced: int = 0


def by_version(name: str, scope: str, since: datetime, *, only_new_threads: bool = False) -> dict[str, Figures]:
    """By label, with "" for the code. A turn counts whole, with all its agents, if this agent took part in it."""
    runs = Run.objects.filter(created_at__gte=since, trial=False, direct=False, started_at__isnull=False)
    runs = runs.filter(scope=scope) if scope else runs
    runs = runs.filter(thread__created_at__gte=since) if only_new_threads else runs
    steps = Step.objects.filter(started_at__gte=since)
    took_part = runs.filter(Q(agent=name) | Exists(steps.filter(run=OuterRef("pk"), agent=name)))
    took_part = took_part.annotate(turn=Coalesce("root", "pk"), label=KeyTextTransform(name, "versions"))

    def by_label(rows: QuerySet[Any], run: str = "") -> QuerySet[Any, dict[str, Any]]:
        """`run` is the prefix of the lookups from a row to its run."""
        rows = rows.annotate(turn=Coalesce(f"{run}root", f"{run}id")).filter(turn__in=took_part.values("turn"))
        # Filtered by thread too, since `root` has no index.
        in_turn = took_part.filter(thread=OuterRef(f"{run}thread"), turn=OuterRef("turn"))
        own = When(Q((f"{run}agent", name)), then=KeyTextTransform(name, f"{run}versions"))
        return rows.values(label=Case(own, default=Subquery(in_turn.values("label")[:1])))

    calls = steps.exclude(status=Step.Status.RUNNING).exclude(model="")
    failed, unpriced = Count("pk", filter=Q(status=Run.Status.FAILED)), Count("pk", filter=Q(cost_micros=None))
    sums: dict[str, dict[str, int]] = defaultdict(dict)
    for row in [
        *by_label(runs.filter(root=None)).annotate(runs=Count("pk"), failed=failed),
        *by_label(calls, "run__").annotate(micros=Sum("cost_micros", default=0), unpriced=unpriced),
        *by_label(Feedback.objects.filter(run__created_at__gte=since), "run__").annotate(**Feedback.COUNTS),
    ]:
        label = row.pop("label") or ""
        sums[label] |= row
    return {label: Figures(**row) for label, row in sums.items() if "runs" in row}
