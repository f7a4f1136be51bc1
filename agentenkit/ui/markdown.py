"""Markdown from a model, as HTML that runs nothing and fetches nothing.

comrak escapes raw HTML, so every tag in its output is its own, and the patterns here can rely on their form.
"""

import re
import time
from functools import cache
from html import escape, unescape
from typing import NamedTuple

import comrak
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _

from agentenkit.ui import markdown_limits as limits
from agentenkit.ui.highlight import MAX_TOTAL_SECONDS, highlight
from agentenkit.ui.icons import icon
from agentenkit.ui.markdown_limits import TooCostly
from agentenkit.ui.markdown_literals import hide_literals
from agentenkit.ui.placeholders import Placeholders
from agentenkit.utils.values import clean_text

PARSING = comrak.ParseOptions()
# Otherwise a paragraph turns into a heading for a moment, whenever a list begins under it.
PARSING.ignore_setext = True
RENDERING, LOCATING = comrak.RenderOptions(), comrak.RenderOptions()
RENDERING.escape = RENDERING.hardbreaks = RENDERING.compact_html = RENDERING.full_info_string = True
LOCATING.escape = LOCATING.sourcepos = True

SAFE_URL = re.compile(r"https?://|mailto:|tel:|[^:/?#]*(?:[/?#]|$)", re.IGNORECASE)
IMAGE = re.compile(r'<img src="([^"]*)" alt="([^"]*)"[^>]*>')
# A link's label may hold another link, written as <scheme:address>.
LINK = re.compile(r'<a href="([^"]*)"( title="[^"]*")?[^>]*>((?>(?:[^<]++|<a [^>]*>[^<]*</a>|<(?!/a>))*))</a>')
LINK_TAG = re.compile(r"</?a\b[^>]*>")
# The order of the two attributes varies.
CODE = re.compile(r'<pre><code(?: class="language-([^"]*)"| data-meta="([^"]*)")*>([^<]*)</code></pre>')
BLOCK_TAG = re.compile(r'<(/?)(p|h[1-6]|[uo]l|li|blockquote|pre|table|hr)\b(?: data-sourcepos="(\d+))?')
LIST_TAG = re.compile(r'<(/?)([uo]l|li)\b(?: data-sourcepos="(\d+):(\d+))?[^>]*>')
NUMBERED_LINE = re.compile(r"\n([-*+> \t]*+)(\d{1,9})([.)])(?!\S)")
NUMBER = re.compile(rb"\s*(\d{1,9})([.)])")
UNCHECKED, CHECKED = '<input type="checkbox" disabled="" />', '<input type="checkbox" checked="" disabled="" />'


class Block(NamedTuple):
    tag: str
    depth: int
    # Counted from 0.
    line: int


def render(text: str) -> str:
    """Tables that would cost too much stay text. If that is not enough, all of it does."""
    try:
        return _render(text, tables=limits.can_parse_tables(text), colours=True)
    except TooCostly:
        return f"<p>{plain(text)}</p>"


def render_part(text: str, *, colours: bool = True, code_bars: bool = True) -> str:
    """For a caller that relies on the blocks that `outline` found, so it raises `TooCostly` and has no fallback."""
    if not limits.can_parse_tables(text):
        raise TooCostly
    return _render(text, tables=True, colours=colours, code_bars=code_bars)


def _render(text: str, *, tables: bool, colours: bool, code_bars: bool = True) -> str:
    placeholders = Placeholders()
    source, definitions = hide_literals(text, placeholders)
    html = _parse(definitions + source, RENDERING, tables=tables)
    if not limits.can_show(html, text):
        raise TooCostly
    if "<ol" in html and not _counts_up(source):
        html = _keep_numbers(html, source, tables)
    if placeholders.characters:
        html = placeholders.restore(html)
    return _postprocess(html, text, colours=colours, code_bars=code_bars)


def plain(text: str) -> str:
    return escape(text, quote=False).replace("\n", "<br>")


def as_html(text: object) -> SafeString:
    return SafeString(render(clean_text(str(text))))


def outline(text: str) -> list[Block]:
    """Where each block begins. Only a line feed ends a line. Raises `TooCostly`."""
    text = text.replace("\r", " ")
    if not limits.can_parse_tables(text):
        raise TooCostly
    blocks, depth = [], 0
    for closing, tag, line in BLOCK_TAG.findall(_parse(hide_literals(text, Placeholders())[0], LOCATING)):
        if closing:
            depth -= 1
        else:
            blocks.append(Block(tag, depth, int(line) - 1))
            depth += tag != "hr"
    return blocks


def _parse(text: str, options: comrak.RenderOptions, *, tables: bool = True) -> str:
    return comrak.render_markdown(text, _extensions(tables, limits.can_find_links(text)), PARSING, options)


@cache
def _extensions(tables: bool, autolinks: bool) -> comrak.ExtensionOptions:
    extensions = comrak.ExtensionOptions()
    extensions.table, extensions.autolink = tables, autolinks
    extensions.strikethrough = extensions.tasklist = extensions.cjk_friendly_emphasis = True
    return extensions


def _counts_up(source: str) -> bool:
    """A quick test for the usual list, whose numbers are those that a browser would give it."""
    items = NUMBERED_LINE.findall("\n" + source)
    return all(item == (items[0][0], str(int(items[0][1]) + at), ".") for at, item in enumerate(items))


def _keep_numbers(html: str, source: str, tables: bool) -> str:
    """Markdown uses only a list's first number. Give the items their own, unless each one so far is "1."."""
    lines = source.encode().split(b"\n")
    located = LIST_TAG.finditer(_parse(source, LOCATING, tables=tables))
    # For each open list: the number that its last item shows, and whether all its numbers were 1.
    lists: list[tuple[int | None, bool]] = []

    def replace(tag: re.Match[str]) -> str:
        closing, name, line, column = next(located).groups()
        if closing:
            if name != "li":
                lists.pop()
            return tag[0]
        marker = NUMBER.match(lines[int(line) - 1], int(column) - 1)
        if name != "li":
            lists.append((None, True))
            return tag[0].replace(">", ' class="ak-parens">') if marker and marker[2] == b")" else tag[0]
        if not marker:
            return tag[0]
        number, (last, ones) = int(marker[1]), lists[-1]
        ones = ones and number == 1
        expected = number if last is None else last + 1
        lists[-1] = expected if ones else number, ones
        return tag[0] if ones or number == expected else f'<li value="{number}">'

    return LIST_TAG.sub(replace, html)


def _postprocess(html: str, text: str, *, colours: bool, code_bars: bool) -> str:
    # Looking for one character in the text is far quicker than looking for a tag in the HTML.
    has_bracket = "[" in text
    if "<a " in html:
        html = LINK.sub(lambda link: _link(link[1], _label(link[3]) or link[1], link[2] or ""), html)
    if has_bracket and "<img " in html:
        html = IMAGE.sub(lambda image: _link(image[1], _caption(image)), html)
    if has_bracket and "<input " in html:
        html = html.replace(UNCHECKED, "☐").replace(CHECKED, "☑")
    if "<pre>" in html:
        deadline = time.thread_time() + MAX_TOTAL_SECONDS
        html = CODE.sub(lambda code: _code(code, colours and time.thread_time() < deadline, code_bars), html)
    if "-" in text and "<table>" in html:
        html = html.replace("<table>", '<div class="ak-table" tabindex="0"><table>')
        html = html.replace("</table>", "</table></div>")
    return html


def _label(html: str) -> str:
    return LINK_TAG.sub("", IMAGE.sub(_caption, html)) if "<" in html else html


def _caption(image: re.Match[str]) -> str:
    return image[2] or image[1]


def _link(url: str, html: str, title: str = "") -> str:
    if not (url and SAFE_URL.match(url)):
        return html
    return f'<a href="{url}"{title} target="_blank" rel="noopener noreferrer nofollow">{html}</a>'


def _code(code: re.Match[str], colours: bool, has_bar: bool) -> str:
    language, rest_of_line, html = code.groups("")
    if colours and language and html:
        html = highlight(unescape(html), language.lower())
    if not has_bar:
        return f"<code>{html}</code>"
    copy = (
        f'<button type="button" class="ak-quiet" data-ak-copy="pre">{icon("copy")}{icon("check")}{_("Copy")}</button>'
    )
    label = f"{language} {rest_of_line}".strip()
    bar = f'<div class="ak-code-bar"><span>{label}</span>{copy}</div>'
    return f'<div class="ak-code" dir="ltr" data-ak-copyable>{bar}<pre tabindex="0"><code>{html}</code></pre></div>'
