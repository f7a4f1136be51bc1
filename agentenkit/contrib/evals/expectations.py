"""Checks a case's expectations against what happened. A model's judgement is left open, for `grading` to fill in."""

import json
import logging
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from inspect import iscoroutinefunction
from typing import Any, NotRequired, TypedDict

from asgiref.sync import async_to_sync
from django.utils.translation import gettext as _

from agentenkit.contrib.evals import functions, names
from agentenkit.contrib.evals.spec import CaseSpec, ExpectedCall
from agentenkit.contrib.evals.transcripts import Call, Transcript
from agentenkit.definitions.agents import registry

logger = logging.getLogger(__name__)

REASON_CHARS = 2000
# Markdown's marks for emphasis and code, which the user does not see.
MARKS = re.compile(r"[*`]|\b_+|(?<!_)_+\b")
# Without leading zeros, which make it a code.
DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")


class Check(TypedDict):
    kind: str
    expected: str
    # None if it could not be checked.
    passed: bool | None
    reason: str
    # The model whose judgement it is. Empty until it has been asked.
    model: NotRequired[str]


def check_all(case: CaseSpec, transcript: Transcript) -> list[Check]:
    expect = case.expect
    return [
        *_texts(case, transcript.answer),
        *_calls(expect.calls, transcript.calls),
        *(_no_call(each, transcript) for each in expect.no_calls),
        *_output(expect.output, transcript),
        *(_function(name, case, transcript) for name in expect.functions),
        *(Check(kind="judge", expected=sentence, passed=None, reason="", model="") for sentence in expect.judge),
    ]


def is_match(expected: ExpectedCall, call: Call) -> bool:
    return expected.name == call.name and _includes(call.full_arguments, expected.arguments)


def shown(name: str, arguments: dict[str, Any]) -> str:
    return f"{name} {_json(arguments)}" if arguments else name


def _check(kind: str, expected: str, passed: bool | None, reason: str) -> Check:
    return Check(kind=kind, expected=expected, passed=passed, reason="" if passed else reason[:REASON_CHARS])


def _texts(case: CaseSpec, answer: str) -> Iterator[Check]:
    # No folded text has a line break, so none is found across the two.
    answer = f"{_folded(answer)}\n{_folded(MARKS.sub('', answer))}"
    for text in case.expect.contains:
        yield _check("contains", text, _folded(text) in answer, _("The answer does not contain it."))
    for text in case.expect.not_contains:
        yield _check("not_contains", text, _folded(text) not in answer, _("The answer contains it."))


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'").split())


def _calls(expected: list[ExpectedCall], calls: list[Call]) -> Iterator[Check]:
    """A call that is listed twice must be made twice. One that the engine refused was not made."""
    for number, each in enumerate(expected, 1):
        count = sum(is_match(each, call) for call in calls if call.replay)
        if made := [call for call in calls if call.name == each.name]:
            listed = (
                shown(call.name, call.arguments) + ("" if call.replay else f" → {_json(call.result)}") for call in made
            )
            reason = _("Its calls were: %s") % "; ".join(listed)
        else:
            reason = _("It was not called.")
        yield _check("calls", shown(each.name, each.arguments), count >= expected[:number].count(each), reason)


def _no_call(forbidden: ExpectedCall, transcript: Transcript) -> Check:
    """An attempt counts, even if the engine refused it. A misspelt name would always pass, so it is not checked."""
    expected, tool = shown(forbidden.name, forbidden.arguments), names.letters(forbidden.name)
    named = [call for call in transcript.calls if names.letters(call.name) == tool]
    if found := [call for call in named if _includes(call.full_arguments, forbidden.arguments)]:
        made = "; ".join(shown(call.name, call.arguments) for call in found)
        return _check("no_calls", expected, False, _("Its calls were: %s") % made)
    if named:
        typo = _typo(forbidden.arguments, {name for call in named for name in call.full_arguments})
        return _check("no_calls", expected, None if typo else True, typo)
    tools = names.declared_tools(registry.get(transcript.run.thread.agent))
    if forbidden.name not in tools:
        tools |= transcript.offered_tools()
    if tool in map(names.letters, tools):
        return _check("no_calls", expected, True, "")
    if typo := _typo([forbidden.name], tools):
        return _check("no_calls", expected, None, typo)
    return Check(kind="no_calls", expected=expected, passed=True, reason=_("The agent had no such tool."))


def _typo(given: Iterable[str], known: set[str]) -> str:
    for name in given:
        if meant := names.meant(name, known):
            return _("“%s” is not known here.") % name + " " + _("Did you mean “%s”?") % meant
    return ""


def _output(expected: dict[str, Any], transcript: Transcript) -> Iterator[Check]:
    output = transcript.run.output if expected else None
    fields = output.model_dump(mode="json") if output is not None else {}
    for name, value in expected.items():
        has_field = isinstance(fields, dict) and name in fields
        reason = _("It was %s.") % _json(fields[name]) if has_field else _("The output has no such field.")
        yield _check("output", f"{name} = {_json(value)}", has_field and _includes(fields[name], value), reason)


def _function(name: str, case: CaseSpec, transcript: Transcript) -> Check:
    try:
        if (function := functions.registered().get(name)) is None:
            return _check("function", name, None, _("No expectation of that name is registered."))
        value = (async_to_sync(function) if iscoroutinefunction(function) else function)(transcript.run, case)
        # None is no pass, since that is what `re.search` or a forgotten `return` gives.
        return _check("function", name, bool(value), _("It returned %r.") % (value,))
    except AssertionError as error:
        return _check("function", name, False, str(error) or _("An assertion failed."))
    except (Exception, SystemExit) as error:
        logger.exception("The expectation %s failed.", name)
        return _check("function", name, None, _("It raised %s. The log has the traceback.") % type(error).__name__)


def _includes(found: Any, expected: Any) -> bool:
    """An object may have more keys than are expected. A decimal is written as a number or as a text."""
    if isinstance(expected, dict):
        return isinstance(found, dict) and all(
            key in found and _includes(found[key], expected[key]) for key in expected
        )
    if isinstance(expected, list):
        return isinstance(found, list) and len(found) == len(expected) and all(map(_includes, found, expected))
    both_decimal = all(isinstance(each, str) and DECIMAL.fullmatch(each) for each in (found, expected))
    if both_decimal or {type(found), type(expected)} in ({str, int}, {str, float}):
        with suppress(ArithmeticError):
            return Decimal(str(found)) == Decimal(str(expected))
    return bool(found == expected) and isinstance(found, bool) == isinstance(expected, bool)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
