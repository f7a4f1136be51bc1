"""Pairs the results of two evaluations by case."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from django.db.models import TextChoices
from django.utils.translation import gettext_lazy as _

from agentenkit.contrib.evals.models import Evaluation, Result

Status = Result.Status


class Attempt(NamedTuple):
    id: uuid.UUID
    status: str
    fingerprint: str
    cost_micros: int | None
    seconds: float | None
    steps: int | None


@dataclass
class Side:
    """One evaluation's attempts at one case."""

    attempts: list[Attempt] = field(default_factory=list)

    @property
    def graded(self) -> list[Attempt]:
        return [each for each in self.attempts if each.status in (Status.PASSED, Status.FAILED)]

    @property
    def outcomes(self) -> list[bool | None]:
        """None for an attempt that could not run."""
        return [each.status == Status.PASSED for each in self.graded] + [None] * self.not_run

    @property
    def passed(self) -> int:
        return self.outcomes.count(True)

    @property
    def not_run(self) -> int:
        return len(self.attempts) - len(self.graded)

    def example(self, status: str) -> uuid.UUID | None:
        """The id of an attempt, with that status if there is one."""
        choices = [each for each in self.attempts if each.status == status] or self.graded or self.attempts
        return choices[0].id if choices else None


class Change(TextChoices):
    """In the order in which they are shown."""

    WORSE = "worse", _("Worse")
    BETTER = "better", _("Better")
    NOT_RUN = "not_run", _("Could not run")
    EDITED = "edited", _("Edited in between")
    ALONE = "alone", _("Only on one side")
    SAME = "same", _("Unchanged")


@dataclass
class Pair:
    name: str
    sides: tuple[Side, Side] = field(default_factory=lambda: (Side(), Side()))

    @property
    def difference(self) -> float:
        first, second = self.sides
        if not (first.graded and second.graded):
            return 0
        return second.passed / len(second.graded) - first.passed / len(first.graded)

    @property
    def change(self) -> Change:
        if not all(side.attempts for side in self.sides):
            return Change.ALONE
        if not all(side.graded for side in self.sides):
            return Change.NOT_RUN
        if len({each.fingerprint for side in self.sides for each in side.graded}) > 1:
            return Change.EDITED
        return Change.WORSE if self.difference < 0 else Change.BETTER if self.difference else Change.SAME

    @property
    def is_comparable(self) -> bool:
        return self.change in (Change.WORSE, Change.BETTER, Change.SAME)

    def examples(self) -> list[uuid.UUID | None]:
        """An attempt of each side that shows the change."""
        wanted = [Status.PASSED, Status.FAILED] if self.difference < 0 else [Status.FAILED, Status.PASSED]
        statuses = wanted if self.difference else [Status.FAILED, Status.FAILED]
        return [side.example(status) for side, status in zip(self.sides, statuses, strict=True)]


def pairs_of(baseline: Evaluation, candidate: Evaluation) -> list[Pair]:
    """Those that changed come first."""
    columns = ("case", "case__listed", "case__run_id", "case__scope", "case__name", *Attempt._fields)
    rows = [list(each.results.order_by("position").values_list(*columns)) for each in (baseline, candidate)]
    shared = {row[0] for row in rows[0]} & {row[0] for row in rows[1]}
    pairs: dict[object, Pair] = {}
    for place, found in enumerate(rows):
        for case, listed, run, scope, name, *attempt in found:
            # Each evaluation of a file or of a sample has its own rows for the cases. Sampled turns may share a name.
            key = case if case in shared else run if run and not listed else (scope, name)
            pairs.setdefault(key, Pair(name)).sides[place].attempts.append(Attempt(*attempt))
    return sorted(pairs.values(), key=lambda pair: (Change.values.index(pair.change), -abs(pair.difference), pair.name))


def mean(sides: Iterable[Side], figure: str) -> float | None:
    """Each case counts once, however often it ran. None if the figure is unknown for any attempt."""
    values = [[getattr(each, figure) for each in side.graded] for side in sides]
    return fmean(map(fmean, values)) if values and not any(None in each for each in values) else None
