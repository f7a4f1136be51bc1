"""Finds the citations that a model wrote in its Markdown: [2], [1, 2], [1-3], [^2] and the like."""

import re
import sys
from dataclasses import dataclass
from itertools import islice

import comrak

NUMBER = "[1-9][0-9]{0,5}"
DASHES = "-\u2013"
# Also in the brackets of Chinese and Japanese, where OpenAI's models may add a label after a dagger.
# Before "(" it is the label of a link, and before "=" part of an address.
MARKER = re.compile(
    rf"[\[\u3010\uff3b]\^?(?P<numbers>{NUMBER}(?: ?[,;\uff0c\u3001{re.escape(DASHES)}] ?{NUMBER}){{0,19}})"
    r"(?:\](?![(=])|(?:\u2020[^\u3011\n]{0,50})?\u3011|\uff3d)"
)
RANGE = re.compile(rf"({NUMBER})(?: ?[{re.escape(DASHES)}] ?({NUMBER}))?")
MAX_RANGE, MAX_MARKERS = 20, 2000
# Stands for a marker while the Markdown is parsed. Its brackets are punctuation too, so emphasis reads the same.
MARK = "\u2e22%s\u2e23"
MARKS = re.compile(MARK % "([0-9]{1,6})")
# comrak escapes raw HTML, so these tags are its own.
CODE_OR_FORMULA = re.compile(r"<(?:code|span data-math-style)[^<]*<[^>]*>")
# Markdown takes these formulas' brackets for escaped characters.
LATEX = re.compile(r"\\\([^\n]{1,500}?\\\)|\\\[.{1,2000}?\\\]", re.DOTALL)
JSON_STRING = re.compile(r'"(?>(?:[^"\\]++|\\.)*)"?')


@dataclass(frozen=True, slots=True)
class Marker:
    start: int
    end: int
    numbers: tuple[int, ...]


def anywhere(text: str, start: int = 0, end: int = sys.maxsize) -> list[Marker]:
    matches = islice(MARKER.finditer(text, start, end), MAX_MARKERS)
    return [Marker(*match.span(), _numbers(match["numbers"])) for match in matches]


def find(text: str, *, is_json: bool = False) -> list[Marker]:
    """Those outside code and formulas. In JSON, those inside strings, since any other is an array."""
    spans = [each.span() for each in JSON_STRING.finditer(text)] if is_json else [(0, len(text))]
    markers = [marker for span in spans for marker in anywhere(text, *span)][:MAX_MARKERS]
    if is_json or not markers:
        return markers
    extensions, rendering = comrak.ExtensionOptions(), comrak.RenderOptions()
    extensions.math_dollars = rendering.escape = True
    marked = replace(text.replace(MARK[0], "("), {marker: MARK % at for at, marker in enumerate(markers)})
    html = comrak.render_markdown(marked, extensions, comrak.ParseOptions(), rendering)
    in_code = {int(at) for code in CODE_OR_FORMULA.findall(html) + LATEX.findall(marked) for at in MARKS.findall(code)}
    return [marker for at, marker in enumerate(markers) if at not in in_code]


def positions(text: str, *, is_json: bool = False) -> dict[int, list[int]]:
    """For each number, where its markers end."""
    found: dict[int, list[int]] = {}
    for marker in find(text, is_json=is_json):
        for number in marker.numbers:
            found.setdefault(number, []).append(marker.end)
    return found


def replace(text: str, replacements: dict[Marker, str]) -> str:
    pieces, start = [], 0
    for marker in sorted(replacements, key=lambda each: (each.start, each.end)):
        pieces += [text[start : marker.start], replacements[marker]]
        start = max(start, marker.end)
    return "".join([*pieces, text[start:]])


def _numbers(written: str) -> tuple[int, ...]:
    ranges = [range(int(first), int(last or first) + 1) for first, last in RANGE.findall(written)]
    return tuple(dict.fromkeys(number for each in ranges if len(each) <= MAX_RANGE for number in each))
