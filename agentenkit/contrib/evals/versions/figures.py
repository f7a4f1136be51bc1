"""Satisfaction and cost by version."""

from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

from django.db import connection
from django.db.models import Case, F, Q, QuerySet, TextField, Value, When
from django.db.models.fields.json import KeyTextTransform
from django.db.models.functions import Coalesce

from agentenkit.db.querysets import sql_of
from agentenkit.models import Feedback, LedgerEntry, Run, Step


@dataclass
class Figures:
    runs: int = 0
    failed: int = 0
    thumbs_up: int = 0
    thumbs_down: int = 0
    micros: int = 0
    unpriced: int = 0


NAMES = [field.name for field in fields(Figures)]
SUMS = ", ".join(f"SUM(n_{name}) AS n_{name}" for name in NAMES)
# The ORM cannot group twice. A turn has a label only if the agent took part, and a run only if it is in the period.
BY_LABEL = (
    f"SELECT label, {SUMS} FROM (SELECT MAX(label) AS label, {SUMS} FROM ({{}}) parts GROUP BY turn) turns"  # noqa: S608
    " WHERE label IS NOT NULL AND n_runs > 0 GROUP BY label"
)


def by_version(name: str, scope: str, since: datetime, *, only_new_threads: bool = False) -> dict[str, Figures]:
    """By label, with "" for the code. A turn counts whole, with all its agents, if this agent took part in it."""
    runs = Run.objects.filter(created_at__gte=since, trial=False, direct=False, started_at__isnull=False)
    steps = Step.objects.filter(started_at__gte=since, run__created_at__gte=since)
    ratings = Feedback.objects.filter(updated_at__gte=since)
    deleted = LedgerEntry.objects.filter(kind__in=LedgerEntry.Kind.values, started_at__gte=since)
    if scope:
        runs, deleted = runs.filter(scope=scope), deleted.filter(scope=scope)
        steps, ratings = steps.filter(run__scope=scope), ratings.filter(run__scope=scope)
    if only_new_threads:
        runs, deleted = runs.filter(thread__created_at__gte=since), deleted.filter(thread_created_at__gte=since)

    def label(versions: str) -> Case:
        own = Coalesce(KeyTextTransform(name, versions), Value(""), output_field=TextField())
        return Case(When(agent=name, then=own))

    root, ended_call = Q(root=None), ~Q(status=Step.Status.RUNNING) & ~Q(model="")
    kinds = LedgerEntry.Kind
    parts = [
        _part(runs, Coalesce("root", "pk"), label("versions"), runs=root, failed=root & Q(status=Run.Status.FAILED)),
        _part(
            steps,
            Coalesce("run__root", "run"),
            label("run__versions"),
            micros=Case(When(ended_call, then="cost_micros")),
            unpriced=ended_call & Q(cost_micros=None),
        ),
        _part(ratings, Coalesce("run__root", "run"), thumbs_up=Q(rating="up"), thumbs_down=Q(rating="down")),
        _part(
            deleted,
            F("run_id"),
            KeyTextTransform(name, "versions"),
            runs=Q(kind=kinds.RUN),
            failed=Q(kind=kinds.RUN, failed=True),
            thumbs_up=Q(kind=kinds.RATING, failed=False),
            thumbs_down=Q(kind=kinds.RATING, failed=True),
            micros=F("cost_micros"),
            unpriced=Q(kind=kinds.MODEL_CALL, cost_micros=None),
        ),
    ]
    with connection.cursor() as cursor:
        union = " UNION ALL ".join(sql for sql, _params in parts)
        cursor.execute(BY_LABEL.format(union), [param for _sql, params in parts for param in params])
        return {found: Figures(*(int(each or 0) for each in sums)) for found, *sums in cursor.fetchall()}


def _part(rows: QuerySet[Any], turn: Any, label: Any = None, **figures: Any) -> tuple[str, tuple[Any, ...]]:
    """The SQL for what each row adds to its turn. A figure is an amount, or the condition for counting the row."""
    columns = {"turn": turn, "label": label or Value(None, TextField())}
    for name in NAMES:
        figure = figures.get(name, Value(0))
        columns[f"n_{name}"] = Case(When(figure, then=1), default=0) if isinstance(figure, Q) else figure
    return sql_of(rows.values(**columns))
