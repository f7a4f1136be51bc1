"""The verdict on two evaluations is honest about noise."""

import math
import random

import pytest

from agentenkit.contrib.evals.statistics import FEWEST_CASES, Verdict, compare
from tests.benchmarks import comparing
from tests.docs.blocks import DOCS


def changes(improved=0, worsened=0, same=0):
    return compare([([False], [True])] * improved + [([True], [False])] * worsened + [([True], [True])] * same)


def test_cases_are_paired_and_each_counts_once_however_often_it_ran():
    found = compare([([True] * 4, [True, False]), ([False], [True]), ([True, None], [True])])
    assert (found.cases, found.improved, found.worsened, found.left_out) == (3, 1, 1, 0)
    assert (found.baseline, found.candidate, found.difference) == pytest.approx((2 / 3, 5 / 6, 1 / 6))


def test_a_case_that_could_not_run_is_counted_and_is_neither_a_pass_nor_a_failure():
    found = compare([([True], [None, None]), ([], [False]), ([True], [True])])
    assert (found.cases, found.left_out, found.baseline, found.candidate) == (1, 2, 1, 1)


def test_a_verdict_must_also_hold_if_what_could_not_run_had_failed():
    fixed, held, lost, unknown = ([False], [True]), ([True], [True]), ([True], [None]), ([None], [None])
    assert compare([fixed] * 20 + [lost] * 2 + [unknown] * 50).verdict == Verdict.BETTER
    assert compare([held] * 20 + [lost] * 2).verdict == Verdict.UNCLEAR
    for pairs in ([fixed] * 7 + [lost] * 7, [held] * 20 + [lost] * 7, [([True] * 2, [True, None])] * 20):
        assert compare(pairs).verdict == compare(pair[::-1] for pair in pairs).verdict == Verdict.INCOMPLETE


def test_no_cases_say_nothing():
    found = compare([])
    assert (found.verdict, found.difference, found.low, found.high) == (Verdict.UNCLEAR, None, -1, 1)


def test_a_verdict_needs_six_cases_however_often_they_are_repeated():
    assert FEWEST_CASES == 6
    assert compare([([False] * 50, [True] * 50)] * 5).verdict == Verdict.UNCLEAR
    assert changes(improved=6).verdict == Verdict.BETTER
    assert changes(worsened=6, same=1000).verdict == Verdict.WORSE


def test_the_interval_is_not_empty_when_nothing_changed():
    found = changes(same=30)
    # The exact bound for 0 of 30.
    assert -found.low == found.high == pytest.approx(1 - 0.025 ** (1 / 30), abs=0.003)


def test_with_one_attempt_the_verdict_is_that_of_mcnemar_s_exact_test():
    for improved in range(40):
        for worsened in range(improved + 1):
            changed = improved + worsened
            tail = sum(math.comb(changed, each) for each in range(worsened + 1)) / 2**changed
            assert (changes(improved, worsened, 3).verdict == Verdict.BETTER) == (tail < 0.025), (improved, worsened)


def test_the_interval_agrees_with_random_weights():
    rng = random.Random(1)
    (found,) = comparing.comparisons(comparing.mixed, comparing.some_break, 12, (3, 5), rounds=1)
    values = [after - before for before, after in found.rates]

    def weighted_mean(extra):
        weights = [rng.expovariate(1) for _each in range(len(values) + 1)]
        return sum(weight * value for weight, value in zip(weights, [*values, extra], strict=True)) / sum(weights)

    assert found.low == pytest.approx(sorted(weighted_mean(-1) for _draw in range(20_000))[500], abs=0.01)
    assert found.high == pytest.approx(sorted(weighted_mean(1) for _draw in range(20_000))[-500], abs=0.01)


@pytest.mark.parametrize("cases", [3, 20, 100])
def test_the_interval_holds_the_true_difference_and_agrees_with_the_verdict(cases):
    found = comparing.comparisons(comparing.mixed, comparing.some_break, cases, (2, 2), rounds=50)
    assert sum(each.low <= -0.1 <= each.high for each in found) >= 0.95 * len(found)
    for each in found:
        assert each.low <= each.difference <= each.high
        assert (each.verdict == Verdict.UNCLEAR) == (each.low <= 0 <= each.high)


@pytest.mark.parametrize("suite", comparing.SUITES)
def test_an_agent_is_called_different_from_itself_at_most_one_time_in_twenty(suite):
    for cases, repeats in [(2, (10, 10)), (6, (1, 1)), (12, (1, 10)), (30, (3, 3)), (60, (1, 1))]:
        assert comparing.false_alarms(comparing.SUITES[suite], cases, repeats, rounds=300) <= 0.05, (cases, repeats)


@pytest.mark.parametrize("drop", comparing.DROPS)
def test_the_cases_that_the_manual_names_show_a_drop_of_ten_points(drop):
    row = next(line for line in (DOCS / "comparing.md").read_text().splitlines() if drop in line)
    cases = int(row.split("|")[3])
    assert comparing.power(comparing.DROPS[drop], cases, 3, rounds=200) == pytest.approx(comparing.POWER, abs=0.1)
