"""Finds the formulas in Markdown, and tells them from money, shell variables and escaped brackets."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from agentenkit.ui.mathml import MAX_CHARS

# No formula holds a backtick, so none can begin inside a code span and end outside it. None holds its own opening
# delimiter either, which keeps the search linear.
FORMULA = re.compile(
    r"""
    ^[ \t>]*+(?:(?:[-*+]|\d+[.)])[ ]+)?(?P<fence>`{3,}+(?=[^`\n]*$)|~{3,}+) .*? (?:^[ \t>]*+(?P=fence)|\Z)
    | ://[!-~]*+
    | (?<!\$)\$\$(?!\$) (?P<dollars>(?>(?:[^$`\\]++|\\.)+)) (?:\$\$(?!\$)|(?P<open_dollars>\$?\\?\Z))
    | \\\[ (?P<brackets>(?>(?:[^`\\]++|\\[^][])+)) (?:\\\]|(?P<open_brackets>\\?\Z))
    | \\\( (?P<parentheses>(?>(?:[^`\\]++|\\[^()])+)) (?:\\\)|(?P<open_parentheses>\\?\Z))
    | ^[ >]*+(?P<environment>\\begin\{(?P<name>(?:align|equation|gather)\*?)\}
        (?>(?:[^`\\]++|\\(?!(?:begin|end)\{(?:align|equation|gather)\*?\}).)+)
        (?:\\end\{(?P=name)\}|(?P<open_name>\Z)))
    | (?<![$0-9A-Za-z])\$ (?P<dollar>(?>(?:[^$`\\\n]++|\\[^\n])+)) \$(?:(?![$0-9A-Za-z{(])|(?=th\b))
    | \\[\\$]
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
KINDS = ("dollars", "brackets", "parentheses", "environment", "dollar")
# Quicker than FORMULA, for the many answers whose only dollars are prices.
NOT_A_PRICE = re.compile(r"\$(?!\d)")
TEX_SIGN = re.compile(r"\\[A-Za-z]|[_^=]")
COMMAND = re.compile(r"\\[A-Za-z]+(?:\{[^{}]*\})?|[_^]\{[^{}]*\}")
# A word between spaces, two words in a row, or text in a script without spaces.
PROSE = re.compile(r"\s[^\W\d_]{2,}+[.,:;]?\s|[^\W\d_]{3}[.,:;]? [^\W\d_]{2}|[\u0e00-\u0eff\u3000-\ud7ff\uff00-\uffef]")
# What lies between two prices: a word, a unit, a table's pipe, or the first letters of "US$".
AFTER_PRICE = re.compile(r"[^\W\d_]{3}|/[a-z]{2}|\||[ (/][A-Z]{1,2}$")
SENTENCE = re.compile(r"\b(?:[^\W\d_]{2,}+ ){2}[^\W\d_]{2}")
LABEL = re.compile(r"\d[\d,\u2013-]*+(?:, \d+)*|[^\W\d_]{3}[\w .,'-]*+")


class Formula(NamedTuple):
    start: int
    end: int
    tex: str
    display: bool
    # False if the text ends before its closing delimiter.
    closed: bool


def find(text: str) -> Iterator[Formula]:
    if not _may_have_any(text):
        return
    position = 0
    while match := FORMULA.search(text, position):
        position = match.end()
        if not (kind := next((kind for kind in KINDS if match[kind]), None)):
            continue
        start = match.start(kind) if kind == "environment" else match.start()
        closed = all(match[f"open_{name}"] is None for name in ("dollars", "brackets", "parentheses", "name"))
        tex = match[kind]
        if _can_begin(kind, tex) and (_is_formula(kind, tex) if closed else len(tex) <= MAX_CHARS):
            yield Formula(start, position, tex, kind not in ("parentheses", "dollar"), closed)
            if closed:
                continue
        # Its closing dollar may open a formula, and an unclosed one may hold others.
        position = start + 2


def open_from(text: str) -> int:
    """Where a formula begins that more text could still close, or else the length of the text."""
    if not _may_have_any(text):
        return len(text)
    return next((formula.start for formula in find(text) if not formula.closed), len(text))


def _may_have_any(text: str) -> bool:
    return "\\" in text or ("$" in text and NOT_A_PRICE.search(text) is not None)


def _can_begin(kind: str, tex: str) -> bool:
    """Only a formula that begins a line of its own can hold an empty line."""
    if kind == "environment" or tex.lstrip(" ").startswith("\n"):
        return True
    # "$$" in a sentence may be a price range or the shell's process id, whatever comes before the next one.
    in_sentence = kind == "dollars" and tex[0] in " .,;:)" and SENTENCE.search(COMMAND.sub("0", tex))
    return not ("\n\n" in tex or in_sentence)


def _is_formula(kind: str, tex: str) -> bool:
    has_sign, stripped = TEX_SIGN.search(tex), tex.strip()
    if "~~~" in tex or (kind == "dollar" and "://" in tex) or not any(map(str.isalnum, tex)):
        return False
    if kind == "dollar":
        if stripped[-1] in "-+=/(,~*_\u2013" and not stripped.endswith(("^*", "^+", "^-")):
            return False
        if not has_sign and (stripped != tex or " | " in tex or (tex[0].isdigit() and AFTER_PRICE.search(tex))):
            return False
        return bool(has_sign and stripped == tex and not tex[0].isdigit()) or not PROSE.search(COMMAND.sub("0", tex))
    if has_sign:
        return True
    if kind == "brackets" and LABEL.fullmatch(tex):
        return False
    if kind == "dollars" and " | " in tex:
        return False
    return kind == "parentheses" or any(sign in tex for sign in "+*") or not PROSE.search(tex)
