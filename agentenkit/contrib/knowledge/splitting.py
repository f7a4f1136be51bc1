"""Turns text, HTML and Markdown into sections, and sections into passages."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from semantic_text_splitter import MarkdownSplitter

from agentenkit.contrib.knowledge.base import Format

MAX_HEADING_CHARS = 200
WINDOW_PASSAGES = 16
# Chinese and Japanese have no space after these.
FULL_STOPS = "\u3002\uff01\uff1f"
WORD = re.compile(rf"[^\s{FULL_STOPS}]+")
MAY_HAVE_HEADING = re.compile(r"^ {0,3}(#|[=-]+[ \t]*$)", re.MULTILINE)
HTML_TAG = re.compile(r"</(a|b|body|div|em|h[1-6]|i|li|p|pre|span|strong|td|ul)>|<(br|p) ?/?>", re.IGNORECASE)
MARKDOWN_MARK = re.compile(r"^#{1,6} |`", re.MULTILINE)


@dataclass(frozen=True)
class Section:
    text: str
    # The headings that it is under, the outermost first.
    headings: tuple[str, ...] = ()
    page: int | None = None

    @property
    def path(self) -> str:
        return " \u203a ".join(self.headings)


def guess_format(text: str) -> Format:
    """Plain text reads well as Markdown. Markdown may show HTML in code, or hold a few tags."""
    is_html = HTML_TAG.search(text) and (not MARKDOWN_MARK.search(text) or re.match(r"\s*<.*>\s*$", text, re.DOTALL))
    return "html" if is_html else "markdown"


def sections(text: str, kind: Format) -> Iterator[Section]:
    if kind == "html":
        text = _html_to_markdown(text)
    text = re.sub(r"\r\n?", "\n", text)
    if kind == "text" or not MAY_HAVE_HEADING.search(text):
        yield Section(text)
        return
    lines, tokens = text.split("\n"), _markdown_parser().parse(text)
    headings: dict[int, str] = {}
    start = 0
    for at, token in enumerate(tokens):
        if token.type == "heading_open" and token.level == 0 and _is_heading(lines, *token.map):
            depth, body = int(token.tag[1]), "\n".join(lines[start : token.map[0]])
            # A heading with only subheadings under it is found through those.
            if body.strip() or depth <= max(headings, default=0):
                yield _section(body, headings)
            headings = {level: heading for level, heading in headings.items() if level < depth}
            headings[depth], start = " ".join(tokens[at + 1].content.strip("*").split()), token.map[1]
    yield _section("\n".join(lines[start:]), headings)


def _is_heading(lines: list[str], start: int, end: int) -> bool:
    """Markdown also takes for a heading what is above an email's "--", or above the end of front matter."""
    if len(lines[start]) > MAX_HEADING_CHARS:
        return False
    in_front_matter = start == 1 and lines[0].strip() == "---"
    return end - start == 1 or (end - start == 2 and len(lines[end - 1].strip()) > 2 and not in_front_matter)


def _section(body: str, headings: dict[int, str]) -> Section:
    names = tuple(filter(None, headings.values()))
    return Section(body if body.strip() or not names else names[-1], names)


def pdf_pages(text: str) -> Iterator[Section]:
    """`to_text` puts a heading before each page of a PDF. The pages themselves are plain text."""
    rest, number = text.removeprefix("## Page 1\n\n"), 1
    while rest:
        page, _heading, rest = rest.partition(f"\n\n## Page {number + 1}\n\n")
        if not page.startswith("[No text."):
            yield Section(page, page=number)
        number += 1


def split(text: str, size: int, earlier: Iterable[str] = ()) -> list[str]:
    """Cut at the largest units that fit: paragraphs, then lines, sentences and words.

    `earlier` passages that are still in the text stay as they are. Otherwise one new paragraph could move every later
    cut, and all the text after it would be embedded again.
    """
    text = text.strip()
    if len(text) <= size:
        return [text] if text else []
    pieces, done = [], 0
    for start, old in _kept(text, size, earlier):
        pieces += [*_chunks(text[done:start], size), old]
        done = start + len(old)
    return [piece.strip() for piece in (*pieces, *_chunks(text[done:], size)) if piece.strip()]


def _kept(text: str, size: int, earlier: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Where the earlier passages are, in any order. Short ones may be joined with new text."""
    least, by_start = size // 3, defaultdict(list)
    for old in dict.fromkeys(earlier):
        if least <= len(old) <= size:
            by_start[old[:least]].append(old)
    at = 0
    while by_start and (word := WORD.search(text, at)):
        start, at = word.span()
        for old in by_start.get(text[start : start + least], ()):
            end = start + len(old)
            if text.startswith(old, start) and (old[-1] in FULL_STOPS or not text[end : end + 1].strip()):
                yield start, old
                at = end
                break


def _chunks(text: str, size: int) -> Iterator[str]:
    """The splitter's time grows with the square of its input, so it gets a window at a time."""
    start, window = 0, size * WINDOW_PASSAGES
    while start < len(text):
        found, step = _splitter(size).chunk_indices(text[start : start + window]), window
        # The window may have cut the last chunk short.
        if start + window < len(text) and found and found[-1][0]:
            step = found.pop()[0]
        yield from (chunk for _offset, chunk in found)
        start += step


@cache
def _splitter(size: int) -> MarkdownSplitter:
    return MarkdownSplitter(size)


@cache
def _markdown_parser() -> Any:
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark", {"html": False}).disable("inline")


def _html_to_markdown(html: str) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    # The wrapper keeps Beautiful Soup from warning about text that looks like a URL or like XML.
    soup = BeautifulSoup(f"<div>{html}</div>", "html.parser")
    for element in soup.select("script, style, template, title, [hidden]"):
        element.extract()
    for image in soup.find_all("img"):
        image.replace_with(str(image.get("alt", "")))
    plain = ["a", "b", "em", "i", "strong"]
    converter = MarkdownConverter(
        heading_style="atx", bullets="-", strip=plain, escape_asterisks=False, escape_underscores=False
    )
    try:
        return str(converter.convert_soup(soup))
    except RecursionError:
        # Tags that are never closed nest without end.
        return soup.get_text("\n")
