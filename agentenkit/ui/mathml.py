"""TeX as MathML, with only the listed elements and attributes, and with classes in place of inline styles."""

import re
import threading
import unicodedata
from contextlib import suppress
from functools import cache, lru_cache
from html import escape
from html.parser import HTMLParser
from typing import Any

from agentenkit.utils.background import start_thread

MAX_CHARS, MAX_DEPTH = 2000, 50
# math-core takes up to 2 kB of stack for each symbol, and an overflow ends the process. A thread may have only 128 kB.
SYMBOL = re.compile(r"[^0-9A-Za-z ]")
FEW_SYMBOLS, LARGE_STACK = 24, 16 * 2**20
STACK_SIZE_LOCK = threading.Lock()
HTML_PER_CHAR, SPARE_HTML = 40, 100

ELEMENTS = """
    menclose merror mfrac mi mmultiscripts mn mo mover mpadded mphantom mprescripts mroot mrow mspace msqrt mstyle msub
    msubsup msup mtable mtd mtext mtr munder munderover b em i
"""
# These choose a font for text. Only their content is kept.
FONTS = ("code", "span")
ATTRIBUTES = """
    accent accentunder columnspan depth displaystyle form height largeop linethickness lspace mathvariant maxsize
    minsize movablelimits notation rspace scriptlevel stretchy symmetric voffset width
"""
# Words, or a length with one digit before the point.
VALUE = re.compile(r"[a-z ]+|[-+]?\d(?:\.\d+)?[a-z]*")
# A strict Content-Security-Policy forbids the style attribute. Other styles, such as colours, are dropped.
CLASSES = {
    "text-align: left": "ak-math-left",
    "text-align: right": "ak-math-right",
    "padding-left: 0": "ak-math-flush-left",
    "padding-right: 0": "ak-math-flush-right",
    "padding-left:1em": "ak-math-indent",
    **{f"border-{side}:": f"ak-math-rule-{side}" for side in ("top", "right", "bottom", "left")},
}
NUMBERED = re.compile(r"(\\(?:begin|end)\{(?:align|equation|gather|multline))\}")
TAG = re.compile(r"\\tag\{([^{}]*)\}")
# Commands that are macros in math-core, where we allow none.
MACROS = {
    "implies": r"\;\Longrightarrow\;",
    "impliedby": r"\;\Longleftarrow\;",
    "iff": r"\;\Longleftrightarrow\;",
    "ldots": r"\dots ",
    "bmod": r"\;\mathrm{mod}\;",
    "mod": r"\quad\mathrm{mod}\;",
    "mbox": r"\text",
}
COMMAND = re.compile(r"\\([A-Za-z]+|.)")
# What math-core does not know, or would show as text, such as the "[2pt]" after a line break.
REPLACED = {
    re.compile(r"\\\\\[-?[\d.]+ ?(?:pt|e[mx]|[cm]m|in)\]"): r"\\\\",
    re.compile(r"\\label\{[^{}]*\}"): "",
    re.compile(r"\\pmod(?:\{([^{}]*(?:\{[^{}]*\})?)\}| *(\w))"): r"\\quad(\\mathrm{mod}\\;\1\2)",
    re.compile(r"\\textcolor(\{\w+\})\{"): r"{\\color\1",
    re.compile(r"(\\(?:begin|end))\{split\}"): r"\1{aligned}",
    re.compile(r"\\substack\{([^{}]*)\}"): r"{\\begin{matrix}\1\\end{matrix}}",
}
TEXT = re.compile(r"\\text[a-z]{0,2}\{[^{}]*\}")
SPECIAL_IN_TEXT = re.compile(r"(?<!\\)(?:[_&#]|\$(?=\d[^$]*$))")
# The group is a command or character that may be an opening bracket. The rest is a delimiter or an optional argument.
BRACKET = re.compile(
    r"\\(?:left|right|middle|[bB]igg?[rm]?)(?![A-Za-z])\s*(?:\\[A-Za-z]+|\\?.)|\\(?:sqrt|x[a-z]+arrow)\s*\["
    r"|(\\[bB]igg?l(?![A-Za-z])\s*(?:\\[A-Za-z]+|\\?.)|\\[A-Za-z]+|\\.|[(\[]|[^\x00-\x7f])"
)
FEW_BRACKETS = 10
# A definition could hide a bracket from that pattern.
DEFINITION = re.compile(r"\\(?:[gex]?def|let|[a-z]*command)(?![A-Za-z])")
PERCENT = re.compile(r"(\\.)|%")


@lru_cache(maxsize=256)
def typeset(tex: str, *, display: bool) -> str | None:
    """None if the formula is invalid or too large."""
    if len(tex) > MAX_CHARS or DEFINITION.search(tex):
        return None
    try:
        html = Sanitizer().clean(_convert(_isolate_brackets(_normalize(tex)), display))
    except ValueError:
        return None
    if not html or len(html) > HTML_PER_CHAR * len(tex) + SPARE_HTML:
        return None
    source = f'<annotation encoding="application/x-tex">{escape(tex.strip())}</annotation>'
    start = '<math display="block">' if display else "<math>"
    return f"{start}<semantics><mrow>{html}</mrow>{source}</semantics></math>"


def _convert(tex: str, display: bool) -> str:
    """Empty if the formula is invalid."""
    from math_core import LatexError

    converter, converted = _converter(), []

    def convert() -> None:
        with suppress(LatexError):
            converted.append(converter.convert_with_local_state(tex, displaystyle=display))

    if len(SYMBOL.findall(tex)) <= FEW_SYMBOLS:
        convert()
    else:
        with STACK_SIZE_LOCK:
            # The size is a setting of the whole process, so it is put back at once.
            usual = threading.stack_size(LARGE_STACK)
            try:
                thread = start_thread("maths", convert)
            finally:
                threading.stack_size(usual)
        thread.join()
    return "".join(converted)


@cache
def _converter() -> Any:
    from math_core import LatexToMathML

    # Without macros, a formula's work is bounded by its length.
    return LatexToMathML(max_expansions=0, fancy_error=False, allow_unreliable_rendering=True)


def _normalize(tex: str) -> str:
    # A model that writes "50%" means a percentage. To TeX the rest of the line would be a comment.
    tex = PERCENT.sub(lambda match: match[1] or r"\%", tex)
    tex = COMMAND.sub(lambda command: MACROS.get(command[1], command[0]), tex)
    tex = TEXT.sub(lambda text: SPECIAL_IN_TEXT.sub(r"\\\g<0>", text[0]), tex)
    for pattern, replacement in REPLACED.items():
        tex = pattern.sub(replacement, tex)
    # Each formula is converted alone, so automatic numbers would all be (1).
    tex = TAG.sub(r"\\qquad\\text{(\1)}", NUMBERED.sub(r"\1*}", tex))
    # math-core ignores a line break outside an environment.
    if "\\\\" in tex and "\\begin" not in tex and "\\substack" not in tex:
        name = "aligned" if "&" in tex else "gathered"
        return rf"\begin{{{name}}}{tex}\end{{{name}}}"
    return tex


def _isolate_brackets(tex: str) -> str:
    """math-core's time doubles with each bracket that a group leaves open, so each one gets a group of its own."""
    if sum(map(_opens, BRACKET.findall(tex))) <= FEW_BRACKETS:
        return tex
    return BRACKET.sub(lambda each: f"{{{each[1]}{{}}}}" if _opens(each[1] or "") else each[0], tex)


@lru_cache(maxsize=2048)
def _opens(token: str) -> bool:
    if re.match(r"\\(?:l[vV]ert|[bB]igg?l)\b", token):
        return True
    shown = re.sub("<[^>]*>", "", _convert(token, False)) if token.startswith("\\") else token
    return any(unicodedata.category(each) == "Ps" or each in "⌜⌞⎰" for each in shown)


class Sanitizer(HTMLParser):
    """Writes the content of a <math> element anew. Raises `ValueError` for an element that is not listed."""

    elements, attributes = frozenset(ELEMENTS.split()), frozenset(ATTRIBUTES.split())

    def clean(self, mathml: str) -> str:
        self.html: list[str] = []
        self.open: list[str] = []
        self.feed(mathml.partition(">")[2].removesuffix("</math>"))
        self.close()
        if self.open:
            raise ValueError(self.open)
        return "".join(self.html)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in FONTS:
            return
        if tag not in self.elements or len(self.open) >= MAX_DEPTH:
            raise ValueError(tag)
        kept = {name: value for name, value in attrs if name in self.attributes and VALUE.fullmatch(value or "")}
        if style := dict(attrs).get("style"):
            kept["class"] = " ".join(name for declaration, name in CLASSES.items() if declaration in style)
        self.open.append(tag)
        self.html.append("<" + tag + "".join(f' {name}="{value}"' for name, value in kept.items() if value) + ">")

    def handle_endtag(self, tag: str) -> None:
        if tag in FONTS:
            return
        if not self.open or self.open.pop() != tag:
            raise ValueError(tag)
        self.html.append(f"</{tag}>")

    def handle_data(self, data: str) -> None:
        self.html.append(escape(data))
