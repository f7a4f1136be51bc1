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
from agentenkit.utils.values import clean_text

PARSING = comrak.ParseOptions()
# Otherwise a paragraph turns into a heading for a moment, whenever a list begins under it.
PARSING.ignore_setext = True
RENDERING, LOCATING = comrak.RenderOptions(), comrak.RenderOptions()
RENDERING.escape = RENDERING.hardbreaks = RENDERING.compact_html = True
LOCATING.escape = LOCATING.sourcepos = True

SAFE_URL = re.compile(r"https?://|mailto:|tel:|[^:/?#]*(?:[/?#]|$)", re.IGNORECASE)
IMAGE = re.compile(r'<img src="([^"]*)" alt="([^"]*)"[^>]*>')
# A link's label may hold another link, written as <scheme:address>.
LINK = re.compile(r'<a href="([^"]*)"[^>]*>((?:[^<]+|<a [^>]*>[^<]*</a>|<(?!/a>))*+)</a>')
LINK_TAG = re.compile(r"</?a\b[^>]*>")
CODE = re.compile(r'<pre><code(?: class="language-([^"]*)")?>([^<]*)</code></pre>')
BLOCK_TAG = re.compile(r'<(/?)(p|h[1-6]|[uo]l|li|blockquote|pre|table|hr)\b(?: data-sourcepos="(\d+))?')
UNCHECKED, CHECKED = '<input type="checkbox" disabled="" />', '<input type="checkbox" checked="" disabled="" />'


class Block(NamedTuple):
    tag: str
    depth: int
    # Counted from 0.
    line: int


class TooCostly(Exception):
    """Rendering this text as Markdown would cost out of proportion to its length."""


def render(text: str) -> str:
    """Tables that would cost too much stay text. If that is not enough, all of it does."""
    html = _parse(text, RENDERING, tables=limits.can_parse_tables(text))
    return _postprocess(html, text, colours=True) if limits.can_show(html, text) else f"<p>{plain(text)}</p>"


def render_part(text: str, *, colours: bool = True) -> str:
    """For a caller that relies on the blocks that `outline` found, so it raises `TooCostly` and has no fallback."""
    if limits.can_parse_tables(text) and limits.can_show(html := _parse(text, RENDERING), text):
        return _postprocess(html, text, colours=colours)
    raise TooCostly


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
    for closing, tag, line in BLOCK_TAG.findall(_parse(text, LOCATING)):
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


def _postprocess(html: str, text: str, *, colours: bool) -> str:
    # Looking for one character in the text is far quicker than looking for a tag in the HTML.
    has_bracket = "[" in text
    if "<a " in html:
        html = LINK.sub(lambda link: _link(link[1], _label(link[2])), html)
    if has_bracket and "<img " in html:
        html = IMAGE.sub(lambda image: _link(image[1], _caption(image)), html)
    if has_bracket and "<input " in html:
        html = html.replace(UNCHECKED, "☐").replace(CHECKED, "☑")
    if "<pre>" in html:
        deadline = time.thread_time() + MAX_TOTAL_SECONDS
        html = CODE.sub(lambda code: _code(code[1] or "", code[2], colours and time.thread_time() < deadline), html)
    if "-" in text and "<table>" in html:
        html = html.replace("<table>", '<div class="ak-table" tabindex="0"><table>')
        html = html.replace("</table>", "</table></div>")
    return html


def _label(html: str) -> str:
    return LINK_TAG.sub("", IMAGE.sub(_caption, html)) if "<" in html else html


def _caption(image: re.Match[str]) -> str:
    return image[2] or image[1]


def _link(url: str, html: str) -> str:
    if not (url and SAFE_URL.match(url)):
        return html
    return f'<a href="{url}" target="_blank" rel="noopener noreferrer nofollow">{html}</a>'


def _code(language: str, html: str, colours: bool) -> str:
    if colours and language and html:
        html = highlight(unescape(html), language.lower())
    copy = (
        f'<button type="button" class="ak-quiet" data-ak-copy="pre">{icon("copy")}{icon("check")}{_("Copy")}</button>'
    )
    bar = f'<div class="ak-code-bar"><span>{language}</span>{copy}</div>'
    return f'<div class="ak-code" dir="ltr" data-ak-copyable>{bar}<pre tabindex="0"><code>{html}</code></pre></div>'
