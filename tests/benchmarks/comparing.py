"""A seeded simulation of the verdict on two evaluations. It prints the tables of docs/comparing.md.

python -m tests.benchmarks.comparing
"""

import random
from bisect import bisect_left

from agentenkit.contrib.evals.statistics import Verdict, compare
from tests.benchmarks.tables import markdown

ROUNDS = 2000
POWER = 0.8


def alike(rate):
    return lambda rng: rate


def mixed(rng):
    """80% on average. About half of the cases pass 19 times in 20 or more."""
    return rng.betavariate(0.8, 0.2)


def steady(rng):
    return float(rng.random() < 0.8)


def unchanged(rng, rate):
    return rate


def all_slip(rng, rate):
    return rate * 7 / 8


def some_break(rng, rate):
    return rate * (rng.random() < 7 / 8)


# Each draws one case's chance of passing.
SUITES = {f"each passes {rate:.0%}": alike(rate) for rate in (0.01, 0.5, 0.8, 0.99)} | {"mixed": mixed}
# Each goes from 80% to 70%.
DROPS = {
    "Answers never vary, and one case in eight breaks": (steady, some_break),
    "Mixed cases, and one in eight breaks": (mixed, some_break),
    "Mixed cases, and all slip a little": (mixed, all_slip),
    "Each case passes 80% of the time, then 70%": (alike(0.8), all_slip),
}


def comparisons(suite, change, cases, repeats, rounds=ROUNDS):
    """`repeats` has the baseline's and the candidate's."""
    rng = random.Random(f"{cases} {repeats}")

    def attempts():
        rate = suite(rng)
        rates = (rate, change(rng, rate))
        return [[rng.random() < each for _attempt in range(n)] for each, n in zip(rates, repeats, strict=True)]

    return [compare(attempts() for _case in range(cases)) for _round in range(rounds)]


def share(verdicts, found):
    return sum(each.verdict in verdicts for each in found) / len(found)


def false_alarms(suite, cases, repeats, rounds=ROUNDS):
    return share({Verdict.BETTER, Verdict.WORSE}, comparisons(suite, unchanged, cases, repeats, rounds))


def power(drop, cases, repeat, rounds=ROUNDS):
    return share({Verdict.WORSE}, comparisons(*drop, cases, (repeat, repeat), rounds))


def cases_needed(drop, repeat):
    sizes = range(10, 500, 10)
    return sizes[bisect_left(sizes, True, key=lambda cases: power(drop, cases, repeat) >= POWER)]


def main():
    sizes, repeats = (5, 10, 30, 100, 300), ((1, 1), (3, 3), (10, 10), (1, 10))
    rows = [
        [name, *(f"{max(false_alarms(suite, cases, each) for each in repeats):.1%}" for cases in sizes)]
        for name, suite in SUITES.items()
    ]
    print(markdown(["cases", *sizes], rows), end="\n\n", flush=True)
    rows = [[name, *(cases_needed(drop, repeat) for repeat in (1, 3, 10))] for name, drop in DROPS.items()]
    print(markdown(["attempts at each case", 1, 3, 10], rows))


if __name__ == "__main__":
    main()
