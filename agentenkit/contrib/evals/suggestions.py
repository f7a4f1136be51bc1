"""Fills in a new case's expectations from what happened in its run, and from what approvers corrected."""

import json
import re
from contextlib import suppress
from typing import Any

from agentenkit.contrib.evals.spec import Expect, ExpectedCall
from agentenkit.models import Feedback, Run, ToolCall

Status, Reason = ToolCall.Status, ToolCall.Reason

MAX_FIGURES = 3
# A figure is a word with a digit, such as "1002", "19.90" and "AB-1234".
WORD = re.compile(r"[\w.,-]+")
FIGURE_CHARS = range(3, 40)


def suggest(run: Run, calls: list[ToolCall]) -> Expect:
    made = [call for call in calls if call.status in (Status.DONE, Status.WAITING)]
    rejected = [call for call in calls if call.status == Status.DENIED and call.reason == Reason.APPROVAL]
    wanted = [ExpectedCall(name=call.name, arguments=_wanted_arguments(call)) for call in made]
    unwanted = [_unwanted(call, made) for call in rejected]
    unwanted += [ExpectedCall(name=call.name, arguments=old) for call in calls if (old := _corrected(call))]
    # Forbid nothing that the run rightly did.
    unwanted = [each for each in unwanted if not any(_matches(each, call) for call in made)]
    answer = _answer(run)
    output = _output(run, answer)
    return Expect(
        calls=_distinct(wanted),
        no_calls=_distinct(unwanted),
        output=output or {},
        contains=_figures(answer, made) if output is None else [],
    )


def _is_exact(value: Any) -> bool:
    """Whether a good answer would repeat it to the letter. A model words free text differently each time."""
    if isinstance(value, list | dict):
        return all(map(_is_exact, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, str) or (len(value) <= 60 and len(value.split()) <= 1)


def _exact(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if _is_exact(value)}


def _corrected(call: ToolCall) -> dict[str, Any]:
    """The proposed arguments that an approver replaced."""
    return {name: value for name, value in call.proposed_arguments.items() if call.arguments.get(name, ...) != value}


def _wanted_arguments(call: ToolCall) -> dict[str, Any]:
    """Only for a call that needed approval. How the agent looks things up is left to it."""
    if call.reason != Reason.APPROVAL and call.edited_arguments is None:
        return {}
    edited = {name: value for name, value in call.arguments.items() if call.proposed_arguments.get(name, ...) != value}
    # An approver's form sends the defaults too, which the model need not.
    defaults = call.defaults or {}
    return {
        name: value
        for name, value in (_exact(call.arguments) | edited).items()
        if name in call.proposed_arguments or defaults.get(f"/{name}", ...) != value
    }


def _unwanted(call: ToolCall, made: list[ToolCall]) -> ExpectedCall:
    """As broad as it can be without matching a call that was right."""
    choices = [ExpectedCall(name=call.name, arguments=each) for each in ({}, _exact(call.arguments), call.arguments)]
    return next((each for each in choices if not any(_matches(each, other) for other in made)), choices[-1])


def _matches(expected: ExpectedCall, call: ToolCall) -> bool:
    same = (call.arguments.get(name, ...) == value for name, value in expected.arguments.items())
    return call.name == expected.name and all(same)


def _distinct(calls: list[ExpectedCall]) -> list[ExpectedCall]:
    return list({call.model_dump_json(): call for call in calls}.values())


def _answer(run: Run) -> str:
    """Empty if its user was not content with it."""
    replaced = run.messages.filter(role="assistant", superseded=True).exists()
    disliked = run.feedback.filter(rating=Feedback.Rating.DOWN).exists()
    good = run.status == Run.Status.COMPLETED and not (replaced or disliked)
    return run.text if good else ""


def _output(run: Run, answer: str) -> dict[str, Any] | None:
    with suppress(ValueError):
        if run.definition and run.definition.output_model and isinstance(fields := json.loads(answer), dict):
            return _exact(fields)
    return None


def _figures(answer: str, calls: list[ToolCall]) -> list[str]:
    """The numbers and codes that the answer took from a tool's result."""
    calls = [call for call in calls if call.reason != Reason.SUBAGENT]
    given = [[call.result, *(source.get("passage") for source in call.sources)] for call in calls]
    results = json.dumps(given, ensure_ascii=False)
    known = set(_figures_in(re.sub(r"\\[nrt]", " ", results)))
    return [each for each in dict.fromkeys(_figures_in(answer)) if each in known][:MAX_FIGURES]


def _figures_in(text: str) -> list[str]:
    words = (word.strip(".,-") for word in WORD.findall(text))
    return [word for word in words if len(word) in FIGURE_CHARS and any(map(str.isdigit, word))]
