"""TeX as MathML, with only the listed elements and attributes, and with classes in place of inline styles."""

import re
from functools import cache, lru_cache
from html import escape
from html.parser import HTMLParser
from typing import Any

# math-core recurses for each level of nesting, and a few thousand levels crash the process.
MAX_CHARS, MAX_DEPTH = 2000, 50
HTML_PER_CHAR, SPARE_HTML = 40, 100

ELEMENTS = """
    menclose merror mfrac mi mmultiscripts mn mo mover mpadded mphantom mprescripts mroot mrow mspace msqrt mstyle msub
    msubsup msup mtable mtd mtext mtr munder munderover
"""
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
PERCENT = re.compile(r"(\\.)|%")


@lru_cache(maxsize=256)
def typeset(tex: str, *, display: bool) -> str | None:
    """None if the formula is invalid or too large."""
    if len(tex) > MAX_CHARS:
        return None
    from math_core import LatexError

    try:
        mathml = _converter().convert_with_local_state(_normalize(tex), displaystyle=display)
        html = Sanitizer().clean(mathml)
    except (LatexError, ValueError):
        return None
    if not html or len(html) > HTML_PER_CHAR * len(tex) + SPARE_HTML:
        return None
    source = f'<annotation encoding="application/x-tex">{escape(tex.strip())}</annotation>'
    start = '<math display="block">' if display else "<math>"
    return f"{start}<semantics><mrow>{html}</mrow>{source}</semantics></math>"


@cache
def _converter() -> Any:
    from math_core import LatexToMathML

    # Without macros, a formula's work is bounded by its length.
    return LatexToMathML(max_expansions=0, fancy_error=False, allow_unreliable_rendering=True)


def _normalize(tex: str) -> str:
    # A model that writes "50%" means a percentage. To TeX the rest of the line would be a comment.
    tex = PERCENT.sub(lambda match: match[1] or r"\%", tex)
    # Each formula is converted alone, so automatic numbers would all be (1).
    tex = TAG.sub(r"\\qquad\\text{(\1)}", NUMBERED.sub(r"\1*}", tex))
    # math-core ignores a line break outside an environment.
    if "\\\\" in tex and "\\begin" not in tex and "\\substack" not in tex:
        name = "aligned" if "&" in tex else "gathered"
        return rf"\begin{{{name}}}{tex}\end{{{name}}}"
    return tex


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
        if tag not in self.elements or len(self.open) >= MAX_DEPTH:
            raise ValueError(tag)
        kept = {name: value for name, value in attrs if name in self.attributes and VALUE.fullmatch(value or "")}
        if style := dict(attrs).get("style"):
            kept["class"] = " ".join(name for declaration, name in CLASSES.items() if declaration in style)
        self.open.append(tag)
        self.html.append("<" + tag + "".join(f' {name}="{value}"' for name, value in kept.items() if value) + ">")

    def handle_endtag(self, tag: str) -> None:
        if not self.open or self.open.pop() != tag:
            raise ValueError(tag)
        self.html.append(f"</{tag}>")

    def handle_data(self, data: str) -> None:
        self.html.append(escape(data))
