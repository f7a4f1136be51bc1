"""Renders an answer as it grows, at a cost that does not depend on how long it is already.

Only a window at the end of the text is rendered again. A comment in the page marks where the window's HTML begins, and
a patch replaces what follows that mark. The window moves past each finished block, and through a long one by lines,
rows, items or words. The stored message replaces it all in the end, which corrects what depends on later text.
"""

import re
from typing import NamedTuple

from agentenkit.ui import formulas
from agentenkit.ui.markdown import outline, plain, render_part
from agentenkit.ui.markdown_limits import TooCostly

# The marks: before the open block, inside a long block, and after the last word.
BLOCK, INNER, END = "block", "inner", "end"
# Past this length the window advances inside its block, if it can.
WINDOW_CHARS = 600
# A table has much more HTML for each character.
TABLE_WINDOW_CHARS = 250
# If it cannot, then past this length it is throttled: rendered each time it has grown by 1/THROTTLE_RATIO, with plain
# text appended in between.
THROTTLE_CHARS, THROTTLE_RATIO = 2000, 8
# A short window with this much HTML is throttled too.
THROTTLE_HTML_CHARS = 10_000
# This many characters of a line decide which block it belongs to.
LINE_PREFIX_CHARS = 12
# This much of a long paragraph stays in the window, so that emphasis and links can still close.
PARAGRAPH_TAIL_CHARS = 200

FENCE = re.compile(r"\s*(```|~~~)")
HALF_LINK = re.compile(r"!?\[([^\[\]]*)\]\([^()]*$")
POWER = re.compile(r"\*\*(?<=[0-9A-Za-z)/]\*\*)[0-9A-Za-z(/]")
# Words that cannot change how the text before them is read, and the HTML that may follow them.
PLAIN_WORDS = re.compile(r"(?>(?:[^\W_]++|[,.](?![^ ])| (?! )|[\u3001\u3002\uff0c])+)")
CLOSING_TAGS = re.compile(r"(?:</(?:p|li|[uo]l|h[1-6]|blockquote)>)*")
HALF_TABLE = re.compile(r"(?:\A|\n)\|[^\n]*(?:\n[-|: ]*)?\Z")


class Patch(NamedTuple):
    mark: str
    html: str


class LongBlock(NamedTuple):
    """A block that the window is inside: the source that opens it again, and the HTML around its content."""

    prefix: str
    opening: str
    closing: str

    def content(self, text: str, *, colours: bool = True) -> str:
        html = render_part(self.prefix + text, colours=colours, code_bars=self.opening != "<code>")
        return html.partition(self.opening)[2].rpartition(self.closing)[0]


PARAGRAPH = LongBlock("x", "<p>x", "</p>")


def mark(name: str) -> str:
    return f"<!--{name}-->"


class IncrementalMarkdown:
    """The first `grow` gives one patch, which is all of the HTML."""

    def __init__(self) -> None:
        self.start = 0
        # The long block that the window starts inside, if any.
        self.block: LongBlock | None = None
        # How much of the text was given, searched for blocks, and rendered while throttled.
        self.seen = self.searched = self.rendered = 0
        self.has_large_html = False
        # The window's last patch, if words can be added to it without parsing.
        self.last: Patch | None = None
        # Set by Markdown that is too costly to render. The rest of the stream is plain text.
        self.plain = False

    @property
    def in_code(self) -> bool:
        return self.block is not None and self.block.opening == "<code>"

    def grow(self, text: str) -> list[Patch]:
        seen, self.seen = self.seen, len(text)
        too_soon = self.rendered and (len(text) - self.rendered) * THROTTLE_RATIO < len(text) - self.start
        if self.plain or too_soon:
            return [Patch(END, plain(text[seen:]) + mark(END))]
        if self.last and (patch := self._add_words(self.last, text, seen)):
            self.last = patch
            return [patch]
        start, block, self.last = self.start, self.block, None
        try:
            return self._render_window(text)
        except TooCostly:
            self.plain = True
            rest = Patch(BLOCK, f"<p>{plain(text[start:])}{mark(END)}</p>")
            return [Patch(INNER, ""), rest] if block else [rest]

    def _add_words(self, last: Patch, text: str, seen: int) -> Patch | None:
        """Most of an answer is plain words after plain words, which need no parser."""
        # The last two characters that are shown. The parser drops a space at the end.
        start = seen - 2 - (text[seen - 1] == " ")
        if len(text) - self.start >= WINDOW_CHARS or start < self.start or not PLAIN_WORDS.fullmatch(text, start):
            return None
        # A word with a dot in it may be about to become a link.
        if "." in text[self.start : start].rpartition(" ")[2]:
            return None
        head, found, closing = last.html.rpartition(text[start : start + 2])
        if not (found and CLOSING_TAGS.fullmatch(closing)):
            return None
        return Patch(last.mark, head + text[start:].rstrip(" ") + closing)

    def _render_window(self, text: str) -> list[Patch]:
        line = text.rfind("\n", self.start) + 1
        stable_end = line if line and len(text) - line < LINE_PREFIX_CHARS else len(text)

        # The window must not enter a formula that is still open, whose lines may look like blocks.
        limit = stable_end
        if not self.in_code:
            limit = self.start + formulas.open_from(text[self.start : stable_end])

        patches, finished = self._advance_to_last_block(text, limit)
        entered = self.block is None
        passed = self._advance_in_block(text, stable_end) if limit == stable_end else ""
        throttled = self.has_large_html or len(text) - self.start > THROTTLE_CHARS
        self.rendered = len(text) if throttled else 0
        is_settled = not throttled and len(text) - line >= LINE_PREFIX_CHARS
        if self.block is None:
            html = _render_unfinished(text[self.start :])
            self.last = Patch(BLOCK, mark(BLOCK) + html) if is_settled else None
            self.has_large_html = len(html) > THROTTLE_HTML_CHARS
            return [*patches, Patch(BLOCK, finished + mark(BLOCK) + (_with_end_mark(html) if throttled else html))]
        rest = text[self.start : len(text) if throttled else stable_end]
        html = self.block.content(_close_open_syntax(rest) if self.block is PARAGRAPH else rest, colours=False)
        self.has_large_html = len(html) > THROTTLE_HTML_CHARS
        html = mark(INNER) + (_with_end_mark(html) if throttled else html)
        self.last = Patch(INNER, html) if is_settled and self.block is PARAGRAPH else None
        if not entered:
            return [Patch(INNER, self.block.content(passed) + html if passed else html)]
        head, closing, tail = render_part(passed).rpartition(self.block.closing)
        return [*patches, Patch(BLOCK, finished + head + html + closing + tail + mark(BLOCK))]

    def _advance_to_last_block(self, text: str, stable_end: int) -> tuple[list[Patch], str]:
        """Move to the last block. Returns the end of a long block that was left, and the HTML of those after it."""
        if text.find("\n", self.searched, stable_end - 1) < 0:
            return [], ""
        self.searched = stable_end - 1
        starts = self._block_starts(text, stable_end, depth=0)
        if not starts:
            return [], ""
        patches = []
        if self.block:
            patches.append(Patch(INNER, self.block.content(text[self.start : starts[0]])))
            self.start, self.block = starts[0], None
        finished, self.start = text[self.start : starts[-1]], starts[-1]
        return patches, render_part(finished)

    def _block_starts(self, text: str, stable_end: int, depth: int) -> list[int]:
        """Where the blocks of a depth begin, after the window's first line."""
        prefix = self.block.prefix if self.block else ""
        source, offsets = prefix + text[self.start : stable_end], [self.start - len(prefix)]
        for line in source.split("\n"):
            offsets.append(offsets[-1] + len(line) + 1)
        starts = (offsets[block.line] for block in outline(source) if block.depth == depth)
        return [start for start in starts if start > self.start]

    def _advance_in_block(self, text: str, stable_end: int) -> str:
        """Advance in the open block, and return the source left behind. Code does so at once, for its colours."""
        fenced = FENCE.match(self.block.prefix) if self.block else FENCE.match(text, self.start)
        in_table = text.startswith("|", self.start)
        if stable_end - self.start < (TABLE_WINDOW_CHARS if in_table else WINDOW_CHARS) and not fenced:
            return ""
        block = self.block or _long_block(text[self.start : stable_end])
        # The prefix is parsed again with each window.
        if block is None or len(block.prefix) > THROTTLE_CHARS:
            return ""
        if block is PARAGRAPH:
            split = self._split_paragraph(text, stable_end)
        elif block.prefix:
            # The last line stays, since it may be the closing fence.
            split = self.start + text[self.start : stable_end].rstrip().rfind("\n") + 1
        else:
            split = self._split_list(text, stable_end, block)
        if split <= self.start + (0 if self.block else len(block.prefix)):
            return ""
        passed, self.start, self.block = text[self.start : split], split, block
        return passed

    def _split_list(self, text: str, stable_end: int, block: LongBlock) -> int:
        """The last item, or else 0 if its number is out of sequence: the first item of a window cannot show that."""
        split = max(self._block_starts(text, stable_end, depth=1), default=0)
        if split and block.closing == "</ol>":
            pieces = text[self.start : stable_end], text[self.start : split], text[split:stable_end]
            whole, before, after = (block.content(piece, colours=False).count("<li value") for piece in pieces)
            return split if whole == before + after else 0
        return split

    def _split_paragraph(self, text: str, stable_end: int) -> int:
        """A place where no emphasis, code, link or formula is open, or else 0."""
        split = stable_end - PARAGRAPH_TAIL_CHARS
        if (space := text.rfind(" ", split - PARAGRAPH_TAIL_CHARS, split)) > 0:
            split = space
        prefix = self.block.prefix if self.block else ""
        before = render_part(prefix + text[self.start : split]).removesuffix(PARAGRAPH.closing)
        whole = render_part(prefix + text[self.start : stable_end])
        return split if whole == before + PARAGRAPH.content(text[split:stable_end]) + PARAGRAPH.closing else 0


def _long_block(source: str) -> LongBlock | None:
    """How to go on inside the block that a source begins with."""
    tag = next((block.tag for block in outline(source)), "")
    lines = source.splitlines(keepends=True)
    if tag == "p":
        # It may be the header of a table, which only its second line tells.
        return None if source.startswith("|") and len(lines) <= 2 else PARAGRAPH
    if tag == "pre" and FENCE.match(lines[0]):
        return LongBlock(lines[0], "<code>", "</code>")
    if tag == "table":
        return LongBlock("".join(lines[:2]), "<tbody>", "</tbody>")
    # The first ">" ends the list's own tag.
    return LongBlock("", ">", f"</{tag}>") if tag in ("ul", "ol") else None


def _render_unfinished(source: str) -> str:
    html = render_part(source, colours=False)
    if html.endswith("</div><p>|</p>"):
        return html.removesuffix("<p>|</p>")
    if "<pre " in html or "<table>" in html or (closed := _close_open_syntax(source)) == source:
        return html
    return render_part(closed, colours=False)


def _close_open_syntax(source: str) -> str:
    """Close or hide the syntax that is half written, so that it does not show for a moment."""
    if "|" in source:
        source = HALF_TABLE.sub("", source)
    head, newline, line = source.rpartition("\n")
    if "](" in line:
        line = HALF_LINK.sub(r"\1", line)
    for sign in ("`", "**"):
        if line.count(sign) % 2 and not (sign == "**" and POWER.search(line)):
            line = line.rstrip()
            line = line.removesuffix(sign) if line.endswith(sign) else line.rstrip("*") + sign
    return head + newline + line


def _with_end_mark(html: str) -> str:
    """Mark the place of the next word: inside all the elements that close at the end."""
    end = len(html)
    while html.endswith(">", 0, end) and html.startswith("</", tag := html.rfind("<", 0, end)):
        end = tag
    return html[:end] + mark(END) + html[end:]
