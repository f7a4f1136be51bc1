"""Marks what differs between two texts."""

import operator
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import takewhile

from django.utils.html import format_html_join
from django.utils.safestring import SafeString

# Matching takes quadratic time at worst, so a longer passage is marked as a whole.
MAX_PIECES = 2000


def marked(old: str, new: str) -> SafeString:
    """Escaped, with `<del>` and `<ins>`."""
    pieces = _compare(old.splitlines(keepends=True), new.splitlines(keepends=True), by_words=False)
    return format_html_join("", "<{0}>{1}</{0}>", (piece for piece in pieces if piece[1]))


def _compare(old: Sequence[str], new: Sequence[str], *, by_words: bool) -> Iterator[tuple[str, str]]:
    start = _common_length(old, new)
    end = _common_length(old[start:][::-1], new[start:][::-1])
    yield "span", "".join(old[:start])
    yield from _compare_middle(old[start : len(old) - end], new[start : len(new) - end], by_words=by_words)
    yield "span", "".join(old[len(old) - end :])


def _common_length(one: Sequence[str], other: Sequence[str]) -> int:
    return sum(1 for _same in takewhile(bool, map(operator.eq, one, other)))


def _compare_middle(old: Sequence[str], new: Sequence[str], *, by_words: bool) -> Iterator[tuple[str, str]]:
    if max(len(old), len(new)) > MAX_PIECES:
        blocks = [("replace", 0, len(old), 0, len(new))]
    else:
        blocks = [*SequenceMatcher(None, old, new).get_opcodes()]
    for kind, old_start, old_end, new_start, new_end in blocks:
        before, after = "".join(old[old_start:old_end]), "".join(new[new_start:new_end])
        if kind == "equal":
            yield "span", after
        elif kind == "replace" and not by_words:
            yield from _compare(_words(before), _words(after), by_words=True)
        else:
            yield from [("del", before), ("ins", after)]


def _words(text: str) -> list[str]:
    """Each with the space before it, so that spaces alone never match."""
    return re.findall(r"\s*\w+|\s*[^\w\s]|\s+", text)
