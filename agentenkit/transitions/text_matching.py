"""Finds and replaces a piece of text in strings and JSON, however it was escaped or spaced when it was copied."""

import json
import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any
from urllib.parse import quote

import jsonpointer

from agentenkit.utils.values import dumps

# The model reads it too, so it is not translated.
REMOVED = "[removed]"
EXCERPT_CHARS = 60

# Text with this many digits is a number, such as a card's, which each copy may group in its own way.
NUMBER_DIGITS = 8
# One backslash, in JSON that may itself be inside JSON.
BACKSLASH = r"\\{1,8}"
# Keyboards and models replace each of these characters with a typographic one.
VARIANTS = {
    "-": "\u2010\u2011\u2012\u2013\u2014\u2015\u2212",
    "'": "\u2018\u2019\u201a\u02bc\u2032",
    '"': "\u201c\u201d\u201e\u2033\xab\xbb",
    " ": "\xa0\u2007\u2009\u202f",
}
TO_ASCII = {ord(variant): char for char, variants in VARIANTS.items() for variant in variants}
SPACE = rf"(?:\s|\+|%20|%0a|%c2%a0|%e2%80%(?:8[0-9a]|af)|{BACKSLASH}(?:[nrt]|u00a0|u200[0-9a]|u202f))+"
# Between a number's groups: a space, dash or invisible character, perhaps escaped. PostgreSQL can run this pattern too.
SEPARATOR = (
    r"(?:[\s().+/\u00a0\u00ad\u2000-\u2015\u202f\u2060\u2212-]|%20|%c2%a0|%e2%80%[89a][0-9a-f]"
    rf"|{BACKSLASH}u(?:00a[0d]|20[0-2][0-9a-f]))"
)


@dataclass(frozen=True)
class Excerpt:
    before: str
    found: str
    after: str
    # Which of the scrubber's texts it is a copy of.
    text: str


class Scrubber:
    """Each method returns its argument with the texts replaced, and records an excerpt for each copy."""

    def __init__(self, texts: Collection[str], *, mask: str = "") -> None:
        """With `mask`, a copy keeps its shape: each digit becomes `mask`, and each letter "x"."""
        self._mask = mask
        self.texts = sorted(texts, key=len, reverse=True)
        # The placeholder comes first and has no group, so that a text such as "move" is not found in it.
        # An empty group after each text tells which one matched. A group around it makes the search much slower.
        self._pattern = re.compile(
            "|".join([re.escape(REMOVED), *(f"(?:{_pattern(text)})()" for text in self.texts)]), re.IGNORECASE
        )
        self._excerpts: list[Excerpt] = []

    def take_excerpts(self) -> list[Excerpt]:
        """What was found since the last call."""
        excerpts, self._excerpts = self._excerpts, []
        return excerpts

    def text(self, text: str) -> str:
        return self._pattern.sub(self._replace, text)

    def json(self, value: Any, *, number: object = REMOVED) -> Any:
        """Also scrubs keys. A number that contains a text is replaced by `number`."""
        if isinstance(value, str):
            return self._string(value)
        if isinstance(value, dict):
            cleaned: dict[str, Any] = {}
            for key, item in value.items():
                name = self.text(key)
                while name in cleaned or (name != key and name in value):
                    name += "_"
                cleaned[name] = self.json(item, number=number)
            return cleaned
        if isinstance(value, list):
            return [self.json(item, number=number) for item in value]
        if isinstance(value, int | float) and not isinstance(value, bool) and self.text(str(value)) != str(value):
            return number
        return value

    def fields(self, value: Any, keep: Collection[str] = ()) -> Any:
        """Scrub an object or a list of objects, except for the top-level keys and the values of those in `keep`."""
        if isinstance(value, list):
            return [self.fields(item, keep) for item in value]
        if isinstance(value, dict):
            return {name: item if name in keep else self.json(item) for name, item in value.items()}
        return self.json(value)

    def _string(self, text: str) -> str:
        """A string that holds JSON, such as a call's arguments, is still JSON afterwards."""
        if text.lstrip().startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                count = len(self._excerpts)
                cleaned = self.json(json.loads(text))
                if len(self._excerpts) > count:
                    # An escape may have stood for a lone surrogate, which cannot be stored.
                    text = dumps(cleaned).encode(errors="backslashreplace").decode()
        return self.text(text)

    def _replace(self, match: re.Match[str]) -> str:
        if not match.lastindex:
            return match[0]
        start, end = match.span()
        before, after = match.string[max(start - EXCERPT_CHARS, 0) : start], match.string[end : end + EXCERPT_CHARS]
        self._excerpts.append(Excerpt(before, match[0], after, self.texts[match.lastindex - 1]))
        return re.sub(r"\d", self._mask, re.sub(r"[^\W\d_]", "x", match[0])) if self._mask else REMOVED


def number_pattern(text: str) -> str:
    """Matches the number however its digits are grouped. Empty if the text is not a number."""
    bare = re.sub(SEPARATOR, "", text)
    is_number = bare.isalnum() and sum(map(str.isdigit, bare)) >= NUMBER_DIGITS
    return f"{SEPARATOR}{{0,3}}".join(bare) if is_number else ""


def _pattern(text: str) -> str:
    text = text.translate(TO_ASCII)
    forms = dict.fromkeys([text, unicodedata.normalize("NFC", text)])
    patterns = [SPACE.join(map(_word, form.split())) for form in forms]
    return "|".join(filter(None, [*patterns, number_pattern(text)]))


def _word(word: str) -> str:
    pattern = ""
    for char, repeats in groupby(word):
        count = len(list(repeats))
        # Backslashes in a row are matched together, or a failing match would try every way to divide them.
        pattern += rf"(?:\\|%5c){{{count},{count * 8}}}" if char == "\\" else _character(char) * count
    return pattern


def _character(char: str) -> str:
    if char.isascii() and char.isalnum():
        return char
    forms = [re.escape(unicodedata.normalize("NFD", char)), BACKSLASH + re.escape(char)]
    # In a JSON pointer.
    forms.append(re.escape(jsonpointer.escape(char)))
    for case in dict.fromkeys([char, char.lower(), char.upper(), *VARIANTS.get(char, "")]):
        units = case.encode("utf-16-be").hex(" ", 2).split()
        forms += [re.escape(case), "".join(f"{BACKSLASH}u{unit}" for unit in units), re.escape(quote(case, safe=""))]
    return f"(?:{'|'.join(dict.fromkeys(forms))})"
