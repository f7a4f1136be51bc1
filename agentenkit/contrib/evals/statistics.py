"""Tells a real difference between two pass rates from noise.

The unit is the case: its attempts are averaged on each side, and the two averages are subtracted. The interval for the
mean of those differences is that of Learned-Miller and Thomas (arXiv:1905.06208). It gives the cases uniformly random
weights, after adding one case that changed as much as is possible. Unlike a t interval or a bootstrap, it stays wide
when there are few cases or none has changed. With one attempt at each case, it agrees with McNemar's exact test.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist, fmean

from django.db import models
from django.utils.translation import gettext_lazy as _

# The attempts at one case. None: it could not run.
Outcomes = Sequence[bool | None]

# The chance of a wrong verdict in each direction.
TAIL = 0.025
# With fewer cases there is never a verdict.
FEWEST_CASES = math.ceil(-math.log2(TAIL))
BISECTIONS = 40


class Verdict(models.TextChoices):
    BETTER = "better", _("Better")
    WORSE = "worse", _("Worse")
    UNCLEAR = "unclear", _("No clear difference")
    INCOMPLETE = "incomplete", _("Too much could not run")


@dataclass(frozen=True)
class Comparison:
    # The baseline's and the candidate's pass rate, for each case that ran on both sides.
    rates: Sequence[tuple[float, float]]
    # How many cases did not.
    left_out: int = 0
    # If some attempts could not run: the comparison in which they count as failed.
    strict: "Comparison | None" = None

    @property
    def cases(self) -> int:
        return len(self.rates)

    @property
    def improved(self) -> int:
        return sum(after > before for before, after in self.rates)

    @property
    def worsened(self) -> int:
        return sum(after < before for before, after in self.rates)

    @property
    def baseline(self) -> float | None:
        return fmean(before for before, _after in self.rates) if self.rates else None

    @property
    def candidate(self) -> float | None:
        return fmean(after for _before, after in self.rates) if self.rates else None

    @property
    def difference(self) -> float | None:
        return fmean(after - before for before, after in self.rates) if self.rates else None

    @property
    def verdict(self) -> Verdict:
        """A side may be unable to run just what it would fail, so the verdict must also hold if that had failed."""
        found = self.verdict_of_rates
        return Verdict.INCOMPLETE if self.strict and self.strict.verdict != found else found

    @property
    def verdict_of_rates(self) -> Verdict:
        if _rules_out(self._gains, 0):
            return Verdict.WORSE
        return Verdict.BETTER if _rules_out(self._losses, 0) else Verdict.UNCLEAR

    @cached_property
    def low(self) -> float:
        """With `high`, the 95% interval of the difference."""
        return -_upper_bound(self._losses)

    @cached_property
    def high(self) -> float:
        return _upper_bound(self._gains)

    @property
    def _gains(self) -> Counter[float]:
        return Counter(after - before for before, after in self.rates)

    @property
    def _losses(self) -> Counter[float]:
        return Counter(before - after for before, after in self.rates)


def compare(pairs: Iterable[tuple[Outcomes, Outcomes]]) -> Comparison:
    """`pairs` has, for each case, the baseline's attempts and the candidate's."""
    cases = list(pairs)
    rates = [(_pass_rate(baseline), _pass_rate(candidate)) for baseline, candidate in cases]
    paired = [(before, after) for before, after in rates if before is not None and after is not None]
    strict = None
    if any(None in baseline or None in candidate for baseline, candidate in cases):
        strict = compare((list(map(bool, baseline)), list(map(bool, candidate))) for baseline, candidate in cases)
    return Comparison(paired, left_out=len(rates) - len(paired), strict=strict)


def _pass_rate(outcomes: Outcomes) -> float | None:
    ran = [passed for passed in outcomes if passed is not None]
    return sum(ran) / len(ran) if ran else None


def _upper_bound(values: Counter[float]) -> float:
    return _bisect(lambda mean: _rules_out(values, mean), -1, 1)


def _rules_out(values: Counter[float], mean: float) -> bool:
    """Whether these values, which are 1 at most, are too low to have come from this mean."""
    weights = {value - mean: count for value, count in (values + Counter([1.0])).items()}
    return _chance_of_positive_sum(weights) < TAIL


def _chance_of_positive_sum(weights: Mapping[float, int]) -> float:
    """For a sum of independent exponential variables, given as each weight with its count.

    This is the saddlepoint approximation in its r* form. The exact value takes time quadratic in the number of cases.
    """
    least, most = min(weights), max(weights)
    if least >= 0:
        return 1

    def tilted(at: float) -> list[tuple[float, int]]:
        return [(weight / (1 - weight * at), count) for weight, count in weights.items()]

    saddle = _bisect(lambda at: sum(count * weight for weight, count in tilted(at)) > 0, 1 / least, 1 / most)
    deviance = 2 * sum(count * math.log1p(-weight * saddle) for weight, count in weights.items())
    if deviance < 1e-6:
        # The formula divides by zero at the center, which is far from the tails that matter.
        return 0.5
    root = math.copysign(math.sqrt(deviance), saddle)
    wald = saddle * math.sqrt(sum(count * weight**2 for weight, count in tilted(saddle)))
    return NormalDist().cdf(-root - math.log(wald / root) / root)


def _bisect(is_above: Callable[[float], bool], low: float, high: float) -> float:
    """The least value that is above. It is never called with `low` or `high`, and `high` counts as above."""
    for _step in range(BISECTIONS):
        middle = (low + high) / 2
        low, high = (low, middle) if is_above(middle) else (middle, high)
    return high
