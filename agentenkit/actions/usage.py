"""Tokens and cost, summed over model calls."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from django.db.models import Count, F, Q, QuerySet, Sum
from django.db.models.functions import Coalesce

from agentenkit.models import LedgerEntry, Run, Step

# A subagent's calls count toward its root run, and toward the subagent itself.
GROUPS = {
    "agent": F("agent"),
    "model": F("model"),
    "user": F("run__user"),
    "scope": F("run__thread__scope"),
    "thread": F("run__thread"),
    "run": Coalesce("run__root", "run"),
}
LEDGER_GROUPS = {group: F(group) for group in GROUPS} | {"thread": F("thread_id"), "run": F("run_id")}
SUMS = {
    "calls": Count("*"),
    "input": Sum("input_tokens", default=0),
    "cached": Sum("cached_tokens", default=0),
    "output": Sum("output_tokens", default=0),
    "reasoning": Sum("reasoning_tokens", default=0),
    "micros": Sum("cost_micros", default=0),
    "unpriced": Count("kind", filter=Q(cost_micros=None)),
}


@dataclass(frozen=True)
class Usage:
    """Cached tokens are among the input, and reasoning among the output. `micros` leaves out the `unpriced` calls."""

    key: Any = None
    calls: int = 0
    input: int = 0
    cached: int = 0
    output: int = 0
    reasoning: int = 0
    micros: int = 0
    unpriced: int = 0
    # The thread or run that `key` names is gone.
    deleted: bool = False

    def __add__(self, other: "Usage") -> "Usage":
        return replace(self, **{name: getattr(self, name) + getattr(other, name) for name in SUMS})

    @property
    def tokens(self) -> int:
        return self.input + self.output

    @property
    def cache_hit_rate(self) -> float | None:
        """The share of the input that the provider read from its cache."""
        return min(self.cached / self.input, 1) if self.input else None


def model_calls() -> QuerySet[Step]:
    """Those that have ended: a running one holds only an estimate."""
    return Step.objects.exclude(status=Step.Status.RUNNING).exclude(model="")


def total(calls: QuerySet[Step] | QuerySet[LedgerEntry]) -> Usage:
    return Usage(**calls.aggregate(**SUMS))


def summed_by(group: str, calls: QuerySet[Step] | QuerySet[LedgerEntry], limit: int | None = None) -> list[Usage]:
    """The most expensive first."""
    key = (GROUPS if calls.model is Step else LEDGER_GROUPS)[group]
    rows = calls.values(key=key).annotate(**SUMS).order_by(F("micros").desc(), F("input").desc(), "key")
    return [Usage(**row) for row in rows[:limit]]


def most_expensive(group: str, steps: QuerySet[Step], entries: QuerySet[LedgerEntry], limit: int) -> list[Usage]:
    """As `summed_by`, over existing and deleted threads together."""
    if group in ("thread", "run"):
        deleted = [replace(each, deleted=True) for each in summed_by(group, entries, limit)]
        found = summed_by(group, steps, limit) + deleted
    else:
        # One key may be in both, so neither list can be cut before they are added.
        sums = {each.key: each for each in summed_by(group, steps)}
        for each in summed_by(group, entries):
            sums[each.key] = each + sums.get(each.key, Usage())
        found = list(sums.values())
    return sorted(found, key=lambda each: (-each.micros, -each.input))[:limit]


def of_runs(runs: Collection[Run]) -> dict[Any, Usage]:
    """By run id, in two queries at most. A root run's usage includes that of its subagents."""
    roots = [run for run in runs if not run.root_id]
    families = Run.objects.filter(Q(pk__in=[run.pk for run in roots]) | Q(root__in=roots))
    # Filtered by thread too, since `root` has no index.
    found = summed_by("run", model_calls().filter(run__in=families.filter(thread__in={run.thread_id for run in roots})))
    children = model_calls().filter(run__in=[run for run in runs if run.root_id])
    found += [Usage(**row) for row in children.values(key=F("run")).annotate(**SUMS)]
    return {run.pk: Usage(run.pk) for run in runs} | {usage.key: usage for usage in found}
