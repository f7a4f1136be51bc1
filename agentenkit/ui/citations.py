"""An answer's text as HTML, with a numbered link wherever it cites a source."""

import re
from collections.abc import Sequence

from django.utils.html import format_html

from agentenkit.parts import Source
from agentenkit.ui import markdown

# Stands for a citation while the Markdown is rendered. Its brackets are punctuation, so emphasis can close before it.
MARK = "\u2e22%s\u2e23"
MARKS = re.compile(MARK % r"(\d+)")
TAG = re.compile(r"(<[^>]*>)")
# No link may be inside these.
CLOSED_TAG = re.compile(r"<(/?)(?:a|code|math|button)\b")
CLOSING_EMPHASIS = re.compile(r"[*_~]+(?!\w)|")


def render(text: str, sources: Sequence[Source]) -> str:
    """If the marks would change how the Markdown reads, they are left out."""
    cited = sorted({(_end_of_words(text, at), source.number) for source in sources for at in source.positions})
    if not cited:
        return markdown.render(text)
    pieces, start = [], 0
    for at, number in cited:
        # The model may have written the number itself.
        pieces += [text[start:at].removesuffix(f"[{number}]"), MARK % number]
        start = at
    pieces.append(text[start:])
    html = markdown.render("".join(pieces))
    if MARKS.search(text) or MARKS.sub("", html) != markdown.render("".join(pieces[::2])):
        return markdown.render(text)
    return _with_links(html, {str(source.number): _link(source) for source in sources})


def _end_of_words(text: str, at: int) -> int:
    """A cited passage may end after a line break or a table's row, or before the end of its emphasis."""
    at = len(text[:at].rstrip(" \t\r\n|"))
    return closing.end() if (closing := CLOSING_EMPHASIS.match(text, at)) else at


def _with_links(html: str, links: dict[str, str]) -> str:
    pieces, waiting, depth = [], [], 0
    for piece in TAG.split(html):
        if not piece.startswith("<") and not depth:
            pieces.append(MARKS.sub(lambda mark: links.get(mark[1], ""), piece))
            continue
        waiting += MARKS.findall(piece)
        pieces.append(MARKS.sub("", piece))
        if tag := CLOSED_TAG.match(piece):
            depth += -1 if tag[1] else 1
        if not depth:
            pieces += [links.get(number, "") for number in dict.fromkeys(waiting)]
            waiting.clear()
    return "".join(pieces)


def _link(source: Source) -> str:
    title = f"{source.title}\n\n{source.passage[:300]}".strip()
    if not source.url:
        return format_html('<span class="ak-cite" title="{}">[{}]</span>', title, source.number)
    link = '<a class="ak-cite" href="{}" title="{}" target="_blank" rel="noopener noreferrer">[{}]</a>'
    return format_html(link, source.url, title, source.number)
