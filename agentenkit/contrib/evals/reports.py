"""An evaluation's results by case, for the command and for tests."""

from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from django.conf import settings

from agentenkit.contrib.evals.expectations import shown
from agentenkit.contrib.evals.models import Evaluation

HEADINGS = {"passed": "PASSED", "failed": "FAILED", "not_run": "COULD NOT RUN"}
COLUMNS = ("status", "error_code", "error", "checks", "unrecorded", "cost_micros", "seconds", "steps", "run_id")


@dataclass(frozen=True)
class Report:
    evaluation: Evaluation
    # Each has its "name", whether it "passed" every time, its "outcome", and its "attempts".
    cases: list[dict[str, Any]]
    passed: int
    # It includes `not_run`, so that a script that reads only this misses none.
    failed: int
    not_run: int

    @classmethod
    def of(cls, evaluation: Evaluation) -> "Report":
        evaluation.refresh_from_db()
        rows = list(evaluation.results.order_by("position").values("case", "case__name", *COLUMNS))
        places = {pk: place for place, pk in enumerate(dict.fromkeys(row["case"] for row in rows))}
        rows.sort(key=lambda row: places[row["case"]])
        cases = []
        for (_pk, name), found in groupby(rows, lambda row: (row["case"], row["case__name"])):
            attempts = list(map(_attempt, found))
            outcomes = {attempt["outcome"] for attempt in attempts}
            outcome = "failed" if "failed" in outcomes else "passed" if outcomes == {"passed"} else "not_run"
            cases.append({"name": name, "passed": outcome == "passed", "outcome": outcome, "attempts": attempts})
        counts = Counter(case["outcome"] for case in cases)
        return cls(evaluation, cases, counts["passed"], len(cases) - counts["passed"], counts["not_run"])

    @property
    def all_passed(self) -> bool:
        return self.passed > 0 and not self.failed

    def assert_passed(self) -> None:
        if not self.all_passed:
            raise AssertionError(f"\n{self}")

    def as_dict(self) -> dict[str, Any]:
        evaluation = self.evaluation
        return {
            "passed": self.passed,
            "failed": self.failed,
            "not_run": self.not_run,
            "agent": evaluation.agent,
            "evaluation": str(evaluation.pk),
            "cost": evaluation.cost_micros / 1_000_000,
            "unpriced": evaluation.unpriced,
            "cases": self.cases,
        }

    def __str__(self) -> str:
        lines = []
        for case in self.cases:
            attempts = case["attempts"]
            passed = sum(attempt["outcome"] == "passed" for attempt in attempts)
            tally = f" (passed {passed} of {len(attempts)})" if len(attempts) > 1 else ""
            lines.append(f"{HEADINGS[case['outcome']]}  {case['name']}{tally}")
            lines += dict.fromkeys(f"    {line}" for attempt in attempts for line in _remarks(attempt))
        currency = getattr(settings, "AGENTENKIT", {}).get("CURRENCY", "USD")
        cost = f"{self.evaluation.cost_micros / 1_000_000:.4f} {currency}"
        unpriced = ", without the calls whose price is unknown" if self.evaluation.unpriced else ""
        not_run = f", of which {self.not_run} could not run" if self.not_run else ""
        lines.append(f"{self.passed} passed, {self.failed} failed{not_run}. Cost: {cost}{unpriced}.")
        # A model's text must not reach a terminal or a CI log as control characters.
        return "\n".join("".join(char if char.isprintable() else " " for char in line) for line in lines)


def _attempt(row: dict[str, Any]) -> dict[str, Any]:
    micros = row["cost_micros"]
    return {
        "outcome": row["status"],
        **{name: row[name] for name in ("error_code", "error", "checks", "unrecorded", "seconds", "steps")},
        "cost": None if micros is None else micros / 1_000_000,
        "run": row["run_id"] and str(row["run_id"]),
    }


def _remarks(attempt: dict[str, Any]) -> list[str]:
    lines = [f"{attempt['error_code']}: {attempt['error']}"] if attempt["error_code"] else []
    for check in attempt["checks"]:
        if check.get("model"):
            verdict = {True: "yes", False: "no", None: "nothing"}[check["passed"]]
            lines.append(f"judge “{check['expected']}”: the model {check['model']} said {verdict}. {check['reason']}")
        elif check["passed"] is False or (check["passed"] and check["reason"]):
            lines.append(f"{check['kind']} “{check['expected']}”: {check['reason']}")
    return lines + [f"not recorded: {shown(call['name'], call['arguments'])}" for call in attempt["unrecorded"]]
