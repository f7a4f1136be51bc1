"""Markdown from a model, as HTML that runs nothing and fetches nothing.

comrak escapes raw HTML, so every tag in its output is its own, and the patterns here can rely on their form.
"""

import re
from html import unescape
from typing import NamedTuple

import comrak
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _

from agentenkit.ui.highlight import highlight
from agentenkit.ui.icons import icon

EXTENSIONS = comrak.ExtensionOptions()
EXTENSIONS.table = EXTENSIONS.strikethrough = EXTENSIONS.autolink = EXTENSIONS.tasklist = True
EXTENSIONS.cjk_friendly_emphasis = True
PARSING = comrak.ParseOptions()
# Otherwise a paragraph turns into a heading for a moment, whenever a list begins under it.
PARSING.ignore_setext = True
RENDERING, LOCATING = comrak.RenderOptions(), comrak.RenderOptions()
RENDERING.escape = RENDERING.hardbreaks = RENDERING.compact_html = True
LOCATING.escape = LOCATING.sourcepos = True

SAFE_URL = re.compile(r"https?://|mailto:|tel:|[^:/?#]*(?:[/?#]|$)", re.IGNORECASE)
IMAGE = re.compile(r'<img src="([^"]*)" alt="([^"]*)"[^>]*>')
LINK = re.compile(r'<a href="([^"]*)"[^>]*>(.*?)</a>', re.DOTALL)
CODE = re.compile(r'<pre><code(?: class="language-([^"]*)")?>([^<]*)</code></pre>')
BLOCK_TAG = re.compile(r'<(/?)(p|h[1-6]|[uo]l|li|blockquote|pre|table|hr)\b(?: data-sourcepos="(\d+))?')
PLAIN = {
    "<table>": '<div class="ak-table" tabindex="0"><table>',
    "</table>": "</table></div>",
    '<input type="checkbox" disabled="" />': "☐",
    '<input type="checkbox" checked="" disabled="" />': "☑",
}


class Block(NamedTuple):
    tag: str
    depth: int
    # Counted from 0.
    line: int


def render(text: str, *, colours: bool = True) -> str:
    html = comrak.render_markdown(text, EXTENSIONS, PARSING, RENDERING)
    if "<a " in html:
        html = LINK.sub(lambda link: _link(link[1], IMAGE.sub(_caption, link[2])), html)
    if "<img " in html:
        html = IMAGE.sub(lambda image: _link(image[1], _caption(image)), html)
    if "<pre>" in html:
        html = CODE.sub(lambda code: _code(code[1] or "", code[2], colours), html)
    for old, new in PLAIN.items():
        html = html.replace(old, new)
    return html


def as_html(text: object) -> SafeString:
    return SafeString(render(str(text)))


def outline(text: str) -> list[Block]:
    """Where each block begins. Only a line feed ends a line."""
    blocks, depth = [], 0
    html = comrak.render_markdown(text.replace("\r", " "), EXTENSIONS, PARSING, LOCATING)
    for closing, tag, line in BLOCK_TAG.findall(html):
        if closing:
            depth -= 1
        else:
            blocks.append(Block(tag, depth, int(line) - 1))
            depth += tag != "hr"
    return blocks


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
