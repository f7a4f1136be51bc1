"""Prepares results for the templates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agentenkit.admin import formatting
from agentenkit.contrib.evals.alignment import Line, Row
from agentenkit.contrib.evals.models import Case, Evaluation, Result
from agentenkit.models import ToolCall

KINDS = {
    "contains": gettext_lazy("Must contain"),
    "not_contains": gettext_lazy("Must not contain"),
    "calls": gettext_lazy("Must call"),
    "no_calls": gettext_lazy("Must not call"),
    "output": gettext_lazy("Output"),
    "function": gettext_lazy("Function"),
    "judge": gettext_lazy("Judged by a model"),
}


@dataclass(frozen=True)
class ShownResult:
    result: Result
    url: str
    # Without it, only the judgements and the checks that did not pass or have a remark.
    all_checks: bool = False

    @property
    def badge(self) -> str:
        return formatting.badge(self.result.status, self.result.get_status_display())

    @property
    def checks(self) -> list[dict[str, Any]]:
        states = {True: ("passed", _("Met")), False: ("failed", _("Not met")), None: ("not_run", _("Not checked"))}
        return [
            check
            | {"label": KINDS.get(check["kind"], check["kind"]), "badge": formatting.badge(*states[check["passed"]])}
            for check in self.result.checks
            if self.all_checks or not check["passed"] or check["reason"] or check["kind"] == "judge"
        ]

    @property
    def figures(self) -> list[str]:
        result = self.result
        if result.steps is None:
            return ["", "", ""]
        seconds = "" if result.seconds is None else formatting.seconds(result.seconds)
        return [formatting.cost(result.cost_micros), seconds, formatting.number(result.steps)]


def candidate_name(evaluation: Evaluation) -> str:
    return evaluation.label or (_("With changes") if evaluation.overrides else _("As published"))


def changes_of(evaluation: Evaluation) -> formatting.Facts:
    """What its agents were given in place of their own model and instructions."""
    labels = {"model": _("Model"), "instructions": _("Instructions")}
    changes = [
        (label if name == evaluation.agent else f"{label} ({name})", override.get(key))
        for name, override in evaluation.overrides.items()
        for key, label in labels.items()
    ]
    return formatting.contents(*changes, whole=True)


def prompt_of(case: Case | None) -> formatting.Facts:
    return formatting.contents((_("The user's message"), case and case.spec.prompt))


def shown_rows(rows: Sequence[Row]) -> list[dict[str, Any]]:
    return [{"differs": row.differs, "cells": [line and _cell(line) for line in row.lines]} for row in rows]


def _cell(line: Line) -> dict[str, Any]:
    state = "not_run" if line.replay == ToolCall.Replay.UNRECORDED else line.replay
    return {
        "line": line,
        "badge": line.replay and formatting.badge(state, ToolCall.Replay(line.replay).label),
        "said": [text for _label, text in formatting.contents(("", line.text))],
        "contents": formatting.contents((_("Arguments"), line.arguments), (_("Result"), line.result)),
    }
