"""Turns text, HTML and Markdown into sections, and sections into passages."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from semantic_text_splitter import MarkdownSplitter

from agentenkit.contrib.knowledge.base import Format

MAX_HEADING_CHARS = 200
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
        if token.type == "heading_open" and token.level == 0 and len(tokens[at + 1].content) <= MAX_HEADING_CHARS:
            depth, body = int(token.tag[1]), "\n".join(lines[start : token.map[0]])
            # A heading with only subheadings under it is found through those.
            if body.strip() or depth <= max(headings, default=0):
                yield _section(body, headings)
            headings = {level: heading for level, heading in headings.items() if level < depth}
            headings[depth], start = " ".join(tokens[at + 1].content.strip("*").split()), token.map[1]
    yield _section("\n".join(lines[start:]), headings)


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
    for old in earlier:
        start = text.find(old, done) if size // 3 <= len(old) <= size else -1
        end = start + len(old)
        if start >= 0 and not (text[start - 1 : start].strip() or text[end : end + 1].strip()):
            pieces += [*_splitter(size).chunks(text[done:start]), old]
            done = end
    return [piece.strip() for piece in (*pieces, *_splitter(size).chunks(text[done:])) if piece.strip()]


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
