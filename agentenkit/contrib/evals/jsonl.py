"""Reads and writes cases as JSON Lines."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any

from django.utils.translation import gettext as _
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from agentenkit import Refused
from agentenkit.contrib.evals import functions
from agentenkit.contrib.evals.spec import CaseSpec, Strict
from agentenkit.files import Unreadable, to_text
from agentenkit.utils.values import clean_json

MAX_PROBLEMS = 20
# With commas and brackets, so that a JSON array of cases reads the same.
BETWEEN_CASES = re.compile(r"[\s,\[\]\ufeff]*")
# Editors may show these as line breaks.
SEPARATORS = {ord(char): f"\\u{ord(char):04x}" for char in "\x85\u2028\u2029"}


class BadCases(Refused):
    """Each of its `problems` names a line and its cause."""

    def __init__(self, problems: list[str]) -> None:
        more = [_("More lines are bad.")] if len(problems) > MAX_PROBLEMS else []
        self.problems = problems[:MAX_PROBLEMS] + more
        super().__init__("\n".join(self.problems), reason="invalid")


def write(specs: Iterable[CaseSpec]) -> Iterator[str]:
    for spec in specs:
        yield json.dumps(spec.dump(), ensure_ascii=False).translate(SEPARATORS) + "\n"


def read(data: bytes) -> list[CaseSpec]:
    """Every case of the file, or else `BadCases`."""
    return [spec for _line, spec in read_lines(data)]


def read_lines(data: bytes) -> list[tuple[int, CaseSpec]]:
    """Like `read`, with the line on which each case begins."""
    try:
        text = re.sub(r"\r+\n?", "\n", to_text(data)) if data else ""
    except Unreadable:
        raise BadCases([_("This is not a text file. Save it as JSON Lines, in UTF-8.")]) from None
    cases, problems, known = [], [], functions.registered()
    first_lines: dict[str, int] = {}
    for line, value in _values(text):
        try:
            if isinstance(value, Refused):
                raise value
            spec = parse(value)
            if unknown := [name for name in spec.expect.functions if name not in known]:
                raise Refused(_("There is no function named “%s” with @expectation.") % unknown[0])
            if spec.name in first_lines:
                message = _("Line %(line)s also has the name “%(name)s”.")
                raise Refused(message % {"line": first_lines[spec.name], "name": spec.name})
            first_lines[spec.name] = line
            cases.append((line, spec))
        except Refused as refusal:
            problems.append(at_line(line, refusal.message))
            # Each syntax error takes time in proportion to the file.
            if len(problems) > MAX_PROBLEMS:
                break
    if problems or not cases:
        raise BadCases(problems or [_("The file has no cases.")])
    return cases


def at_line(line: int, cause: str) -> str:
    return _("Line %(line)s: %(cause)s") % {"line": line, "cause": cause}


def _values(text: str) -> Iterator[tuple[int, Any]]:
    """Each JSON value, or a `Refused` in its place, with its first line. A value may span several lines."""
    line, start, end = 1, 0, 0
    while (between := BETWEEN_CASES.match(text, end)) and between.end() < len(text):
        line += text.count("\n", start, between.end())
        start = between.end()
        try:
            value, end = DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            # Go on at the next case: a line that begins with a brace, indented no deeper than this one.
            column = start - text.rfind("\n", 0, start) - 1
            following = re.compile(rf"\n[ \t]{{0,{min(column, 8)}}}\{{").search(text, start)
            end = following.start() if following else len(text)
            value = Refused(_syntax_problem(error, len(text[:end].rstrip()), line))
        yield line, value


def _syntax_problem(error: Exception, end: int, line: int) -> str:
    if isinstance(error, RecursionError):
        return _("It is nested too deeply.")
    if not isinstance(error, json.JSONDecodeError):
        return str(error)
    if error.pos >= end:
        return _("It ends too early. A closing quote, bracket or brace is missing.")
    facts = {"cause": error.msg.removesuffix(" at"), "line": error.lineno, "column": error.colno}
    facts["text"] = error.doc[error.pos : error.pos + 20].partition("\n")[0]
    if error.lineno == line:
        return _("It is not valid JSON at column %(column)s, near “%(text)s”: %(cause)s.") % facts
    return _("It is not valid JSON in line %(line)s, column %(column)s, near “%(text)s”: %(cause)s.") % facts


def _without_doubled_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        raise ValueError(_("“%s” is given twice.") % Counter(key for key, _item in pairs).most_common(1)[0][0])
    return value


def _finite(text: str) -> float:
    if abs(number := float(text)) < float("inf"):
        return number
    raise ValueError(_("%s is not a number that JSON can hold.") % text)


DECODER = json.JSONDecoder(object_pairs_hook=_without_doubled_keys, parse_constant=_finite, parse_float=_finite)


def parse(value: Any) -> CaseSpec:
    """Raises `Refused`, which names the field and the cause."""
    if not isinstance(value, dict):
        raise Refused(_("A case must be a JSON object, with a name and a prompt."))
    try:
        return CaseSpec.model_validate(clean_json(value))
    except ValidationError as error:
        raise Refused(" ".join(map(_field_problem, error.errors()[:3]))) from None


def _field_problem(error: ErrorDetails) -> str:
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"]).removeprefix(".")
    if error["type"] == "missing":
        return _("“%s” is missing.") % path
    if error["type"] in ("string_pattern_mismatch", "string_too_short"):
        return _("“%s” is empty.") % path
    if error["type"] == "model_type":
        return _("“%s” must be a JSON object.") % path
    if error["type"] != "extra_forbidden":
        return f"{path}: {error['msg']}."
    key = str(error["loc"][-1]).lower()
    keys = {name for model in Strict.__subclasses__() for name in model.model_fields}
    similar = get_close_matches(key, sorted(keys - {error["loc"][-1]}), 1, 0.75)
    return _("“%s” is not known here.") % path + "".join(" " + _("Did you mean “%s”?") % each for each in similar)
