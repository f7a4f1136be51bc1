"""Renders an answer as it grows, at a cost that does not depend on how long it is already.

Only a window at the end of the text is rendered again. A comment in the page marks where the window's HTML begins, and
a patch replaces what follows that mark. The window moves past each finished block, and through a long one by lines,
rows, items or words. The stored message replaces it all in the end, which settles what depends on later text.
"""

import re
from typing import NamedTuple

from agentenkit.ui.markdown import TooCostly, outline, plain, render_part

# The marks: before the open block, inside a long block, and after the last word.
BLOCK, INNER, END = "block", "inner", "end"
# A longer window moves on inside its block, if it can.
WINDOW = 600
# If it cannot, then past this length it is rendered only each time it has grown by a share, with plain text between.
STUCK, SHARE = 2000, 8
# The same goes for a short window with this much HTML.
HEAVY = 10_000
# So much of a line tells which block it belongs to.
TELLING = 12
# Of a long paragraph, so much stays in the window, for emphasis and links to close in.
OPEN_WORDS = 200

FENCE = re.compile(r"\s*(```|~~~)")
HALF_LINK = re.compile(r"!?\[([^\[\]]*)\]\([^()]*$")
HALF_TABLE = re.compile(r"(?:\A|\n)\|[^\n]*(?:\n[-|: ]*)?\Z")


class Patch(NamedTuple):
    mark: str
    html: str


class Long(NamedTuple):
    """A block that the window is inside: the source that opens it again, and the HTML around its content."""

    lead: str
    opening: str
    closing: str

    def content(self, text: str, *, colours: bool = True) -> str:
        html = render_part(self.lead + text, colours=colours).partition(self.opening)[2]
        return html.rpartition(self.closing)[0]


PARAGRAPH = Long("x", "<p>x", "</p>")


def mark(name: str) -> str:
    return f"<!--{name}-->"


class IncrementalMarkdown:
    """The first `grow` gives one patch, which is all of the HTML."""

    def __init__(self) -> None:
        self.start = 0
        self.long: Long | None = None
        # How much of the text was given, searched for blocks, and rendered while stuck.
        self.seen = self.searched = self.drawn = 0
        self.heavy = False
        # Set by Markdown that is too costly to render. The rest of the stream is plain text.
        self.plain = False

    def grow(self, text: str) -> list[Patch]:
        seen, self.seen = self.seen, len(text)
        if self.plain or (self.drawn and (len(text) - self.drawn) * SHARE < len(text) - self.start):
            return [Patch(END, plain(text[seen:]) + mark(END))]
        start, long = self.start, self.long
        try:
            return self._render_window(text)
        except TooCostly:
            self.plain = True
            rest = Patch(BLOCK, f"<p>{plain(text[start:])}{mark(END)}</p>")
            return [Patch(INNER, ""), rest] if long else [rest]

    def _render_window(self, text: str) -> list[Patch]:
        line = text.rfind("\n", self.start) + 1
        known = line if line and len(text) - line < TELLING else len(text)

        patches, finished = self._pass_blocks(text, known)
        entered = self.long is None
        passed = self._pass_inside(text, known)
        stuck = self.heavy or len(text) - self.start > STUCK
        self.drawn = len(text) if stuck else 0
        if self.long is None:
            html = _draft(text[self.start :])
            self.heavy = len(html) > HEAVY
            return [*patches, Patch(BLOCK, finished + mark(BLOCK) + (_with_end(html) if stuck else html))]
        rest = text[self.start : len(text) if stuck else known]
        html = self.long.content(_mended(rest) if self.long is PARAGRAPH else rest, colours=False)
        self.heavy = len(html) > HEAVY
        html = mark(INNER) + (_with_end(html) if stuck else html)
        if not entered:
            return [Patch(INNER, self.long.content(passed) + html if passed else html)]
        head, closing, tail = render_part(passed).rpartition(self.long.closing)
        return [*patches, Patch(BLOCK, finished + head + html + closing + tail + mark(BLOCK))]

    def _pass_blocks(self, text: str, known: int) -> tuple[list[Patch], str]:
        """Move to the last block. Gives the end of a long block that was left, and the HTML of those after it."""
        if text.find("\n", self.searched, known - 1) < 0:
            return [], ""
        self.searched = known - 1
        starts = self._starts(text, known, depth=0)
        if not starts:
            return [], ""
        patches = []
        if self.long:
            patches.append(Patch(INNER, self.long.content(text[self.start : starts[0]])))
            self.start, self.long = starts[0], None
        finished, self.start = text[self.start : starts[-1]], starts[-1]
        return patches, render_part(finished)

    def _starts(self, text: str, known: int, depth: int) -> list[int]:
        """Where the blocks of a depth begin, after the window's first line."""
        lead = self.long.lead if self.long else ""
        source, offsets = lead + text[self.start : known], [self.start - len(lead)]
        for line in source.split("\n"):
            offsets.append(offsets[-1] + len(line) + 1)
        starts = (offsets[block.line] for block in outline(source) if block.depth == depth)
        return [start for start in starts if start > self.start]

    def _pass_inside(self, text: str, known: int) -> str:
        """Move on inside the open block, and give the source that was passed. Code does at once, to get its colours."""
        fenced = FENCE.match(self.long.lead) if self.long else FENCE.match(text, self.start)
        if known - self.start < WINDOW and not fenced:
            return ""
        long = self.long or _long(text[self.start : known])
        # The lead is parsed again with each window.
        if long is None or len(long.lead) > STUCK:
            return ""
        if long is PARAGRAPH:
            seam = self._between_words(text, known)
        elif long.lead:
            # The last line stays, since it may be the closing fence.
            seam = self.start + text[self.start : known].rstrip().rfind("\n") + 1
        else:
            seam = max(self._starts(text, known, depth=1), default=0)
        if seam <= self.start + (0 if self.long else len(long.lead)):
            return ""
        passed, self.start, self.long = text[self.start : seam], seam, long
        return passed

    def _between_words(self, text: str, known: int) -> int:
        """A place where no emphasis, code or link is open, or else 0."""
        seam = known - OPEN_WORDS
        if (space := text.rfind(" ", seam - OPEN_WORDS, seam)) > 0:
            seam = space
        lead = self.long.lead if self.long else ""
        before = render_part(lead + text[self.start : seam]).removesuffix(PARAGRAPH.closing)
        whole = render_part(lead + text[self.start : known])
        return seam if whole == before + PARAGRAPH.content(text[seam:known]) + PARAGRAPH.closing else 0


def _long(source: str) -> Long | None:
    """How to go on inside the block that a source begins with."""
    tag = next((block.tag for block in outline(source)), "")
    lines = source.splitlines(keepends=True)
    if tag == "p":
        return PARAGRAPH
    if tag == "pre" and FENCE.match(lines[0]):
        return Long(lines[0], "<code>", "</code>")
    if tag == "table":
        return Long("".join(lines[:2]), "<tbody>", "</tbody>")
    # The first ">" ends the list's own tag.
    return Long("", ">", f"</{tag}>") if tag in ("ul", "ol") else None


def _draft(source: str) -> str:
    html = render_part(source, colours=False)
    if html.endswith("</div><p>|</p>"):
        return html.removesuffix("<p>|</p>")
    if "<pre " in html or "<table>" in html or (mended := _mended(source)) == source:
        return html
    return render_part(mended, colours=False)


def _mended(source: str) -> str:
    """Close or hide the syntax that is half written, so that it does not show for a moment."""
    if "|" in source:
        source = HALF_TABLE.sub("", source)
    head, newline, line = source.rpartition("\n")
    if "](" in line:
        line = HALF_LINK.sub(r"\1", line)
    for sign in ("`", "**"):
        if line.count(sign) % 2:
            line = line.rstrip()
            line = line.removesuffix(sign) if line.endswith(sign) else line.rstrip("*") + sign
    return head + newline + line


def _with_end(html: str) -> str:
    """Mark the place of the next word: inside all the elements that close at the end."""
    end = len(html)
    while html.endswith(">", 0, end) and html.startswith("</", tag := html.rfind("<", 0, end)):
        end = tag
    return html[:end] + mark(END) + html[end:]
