"""Renders hostile Markdown under caps on memory and processor time: `python -m tests.ui.costly CHECK`.

It prints each case before it tries it, since a cap ends the process.
"""

import math
import random
import resource
import sys
import time
from typing import NamedTuple

import django
from django.conf import settings

MEMORY = 700 * 2**20
# Of the processor, for one case. Linear work takes under a tenth of this, and quadratic work several times it.
SECONDS = 5
SEED = 20240


class Shape(NamedTuple):
    """A text in which `one` and `other` repeat, and the rest does not."""

    start: str = ""
    one: str = ""
    middle: str = ""
    other: str = ""
    end: str = ""

    def text(self, size):
        share = size // (bool(self.one) + bool(self.other))
        one, other = (unit * (share // len(unit)) if unit else "" for unit in (self.one, self.other))
        return self.start + one + self.middle + other + self.end


def header(columns, indent="", newline="\n"):
    return f"{'|a' * columns}|{newline}{indent}{'|-' * columns}|{newline}"


KNOWN = {
    "short rows": Shape(header(400), "x\n"),
    "short rows, CR": Shape(header(400, newline="\r"), "x\r"),
    "short rows, CRLF": Shape(header(400, newline="\r\n"), "x\r\n"),
    "short rows in a quote": Shape("> " + header(400, "> "), "> x\n"),
    "short rows in a list": Shape("- " + header(400, "  "), "  x\n"),
    "short rows with form feeds": Shape("|a" * 400 + "\n" + "|\f-\v" * 400 + "\n", "x\n"),
    "many tables": Shape(one=header(100) + "x\n" * 200 + "\n"),
    "wide header": Shape("", "|a", "|\n", "|-", "|\nx\nx\n"),
    "wide full rows": Shape(header(30_000), "|x" * 30_000 + "\n"),
    "long header": Shape("|", "a ", "|\n|-|\n", "|x|\n"),
    "addresses": Shape(one="a@b.co "),
    "addresses by number": Shape(one="a&#64;b.co "),
    "addresses by name": Shape(one="a&commat;b.co "),
    "lines of addresses": Shape(one="a@b.co " * 2000 + "\n"),
    "addresses before a long line": Shape("a@b.co " * 1000, "word "),
    "brackets after a URL": Shape("http://a.b/", ")"),
    "false hosts": Shape(one="_www.", end="!"),
    "long reference": Shape("[a]: /", "&", "\n\n", "[a] "),
    "short reference": Shape("[a]: /" + "&" * 700 + "\n", "[a]"),
    "nested links": Shape("", "![", "a", "](b)"),
    "nested emphasis": Shape("", "*a **a ", "b", " a** a*"),
    "nested quotes": Shape(one=">", end="a"),
    "nested lists": Shape(one="> - ", middle="a\n", other="b\n"),
    "footnotes": Shape("", "[^a]", "\n\n", "[^a]: b\n"),
    "long language": Shape("```", "a", "\n", "x\n"),
    "formulas": Shape(one="$a^2$ "),
    "open formulas": Shape(one="\\( a \\[ b "),
    "open environments": Shape(one="\\begin{align}\n"),
    "nested formula": Shape("$$", "\\sqrt", " x$$"),
    "cells of formulas": Shape(one="$$\\begin{aligned}" + "&" * 1900 + "x\\end{aligned}$$ "),
    "lines of formulas": Shape(one="\\(a\nb\\) "),
    "one long formula": Shape("$$", "a^2\n", "$$"),
    "schemes": Shape(one="http://", end="。"),
    "backslashes": Shape(one="a\\"),
    "operators": Shape(one="2*3 `"),
    "skipped numbers": Shape(one="1. a\n3. b\n"),
    "extra cells": Shape(header(2), "|`a"),
    "open comments": Shape(one="```go\n" + ("/*a" * 160 + "\n") * 15 + "```\n"),
}
SIGNS = [*"[]()!*_~`<>|\\-:@.&;#\"'=+/ \t\r\n\na中", "\n\n", "\r\n", "www.", "http://", "a@b.co", "](", "[a]", "[a]: "]
SIGNS += ["- ", "1. ", "> ", "**", "~~", "```", "```js\n", "-|-\n", "<!--", "&#64;", "x\n", header(2), header(60)]
SIGNS += ["$", "$$", "\\(", "\\)", "\\[", "\\]", "x^2", "。", "<br>", "__", "3. "]


def shapes(count):
    chance = random.Random(SEED)
    for _ in range(count):
        yield Shape(*("".join(chance.choices(SIGNS, k=chance.randint(least, 3))) for least in (0, 1, 0, 0, 0)))


def whole(text):
    from agentenkit.ui import markdown

    html = markdown.render(text)
    assert len(html) <= 100 * len(text) + 50_000, len(html)


def streamed(text):
    from agentenkit.ui import incremental_markdown, markdown

    work, parse = [], markdown.comrak.render_markdown

    def counted(source, *options):
        html = parse(source, *options)
        work.append(len(source) + len(html))
        return html

    markdown.comrak.render_markdown = counted
    growing, ends = incremental_markdown.IncrementalMarkdown(), range(40, len(text) + 40, 40)
    sent = sum(len(patch.html) for end in ends for patch in growing.grow(text[:end]))
    markdown.comrak.render_markdown = parse
    assert sent <= 400 * len(text), sent
    assert sum(work) <= 1500 * len(text), sum(work)


def cases(check):
    known_size, count, size = (400_000, 200, 20_000) if check is whole else (24_000, 60, 4000)
    yield from ((name, shape.text(known_size)) for name, shape in KNOWN.items())
    yield from ((shape, shape.text(size)) for shape in shapes(count))


def main(check):
    settings.configure()
    django.setup()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    for name, text in cases(check):
        print(ascii(name), flush=True)
        _soft, hard = resource.getrlimit(resource.RLIMIT_CPU)
        resource.setrlimit(resource.RLIMIT_CPU, (math.ceil(time.process_time()) + SECONDS, hard))
        check(text)


if __name__ == "__main__":
    main({"whole": whole, "streamed": streamed}[sys.argv[1]])
