"""Reads JSON as models write it. Text that is cut off, or holds two different values, is refused."""

import json
import re
from contextlib import suppress
from typing import Any

from agentenkit.utils import values

# Strings come first, so that nothing in them is changed.
TOKEN = re.compile(
    r""" "(?>(?:[^"\\]++|\\.)*)"? | '(?P<quoted>(?>(?:[^'\\]++|\\.)*))(?P<closed>')?
    | (?P<comma>,)(?=(?>(?:\s++|//[^\n]*+)*)[}\]])
    | (?P<comment>//[^\n]*+) | (?<![\w.])(?P<word>[A-Za-z_]\w*+)(?P<is_key>(?=\s*+:))? | [{}\[\]] """,
    re.VERBOSE | re.DOTALL,
)
PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
# A bracket in prose, as in "see [1]" or "{name}", does not start a value.
START = re.compile(r"""\{(?=\s*+(?:["'}]|//|\w++\s*+:)) | (?:^|(?<=[:`>]))[ \t]*+\[""", re.VERBOSE | re.MULTILINE)
# After a value: more of it, or the start of another.
GOES_ON = re.compile(r"""\s*+(?:[,"]|\w++=|[{\[]\s*+$)""")
DECODER = json.JSONDecoder(parse_float=values.read_float, strict=False)


def parse(text: str) -> Any:
    """Also takes Python's quotes and words, bare keys, trailing commas, comments, and line breaks in strings."""
    with suppress(ValueError):
        return DECODER.decode(text)
    return DECODER.decode(TOKEN.sub(_as_json, text))


def find(text: str) -> Any:
    """The one object or list in the text, without any code fence, tags or prose around it. Raises `ValueError`."""
    with suppress(ValueError):
        value = parse(text)
        # Encoded twice.
        return parse(value) if isinstance(value, str) else value
    found: list[Any] = []
    end = 0
    while start := START.search(text, end):
        if text[end : start.start()].rstrip().endswith(('":', "':", "=")):
            raise ValueError("The value is a part of a larger one.")
        end = _end_of_value(text, start.start())
        # Some servers stream "{}" before the arguments, or the arguments twice.
        if (value := parse(text[start.start() : end])) and not (found and values.same(value, found[0])):
            found.append(value)
    if len(found) != 1 or GOES_ON.match(text, end):
        raise ValueError("There is not exactly one value.")
    return found[0]


def _end_of_value(text: str, start: int) -> int:
    depth = 0
    for token in TOKEN.finditer(text, start):
        depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
        if depth == 0:
            return token.end()
    raise ValueError("A bracket is not closed.")


def _as_json(token: re.Match[str]) -> str:
    if token["closed"]:
        swapped = {"\\'": "'", '"': '\\"'}
        return '"' + re.sub(r'\\.|"', lambda each: swapped.get(each[0], each[0]), token["quoted"]) + '"'
    if word := token["word"]:
        return PYTHON_WORDS.get(word, word) if token["is_key"] is None else f'"{word}"'
    return "" if token["comma"] or token["comment"] else token[0]
