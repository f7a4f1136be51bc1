"""Hides pieces of a text from the Markdown parser, and puts them back into its HTML.

In code and in attributes a piece comes back as it was written, so whoever hides one need not know where code is.
"""

import re
import time
from html import escape
from typing import NamedTuple
from urllib.parse import quote, unquote

from agentenkit.ui.markdown_limits import TooCostly
from agentenkit.ui.mathml import typeset

# Unassigned code points. comrak takes them for CJK letters, next to which emphasis can always open and close.
FIRST, LAST = 0x34000, 0x3FFFD
ANY = f"[{chr(FIRST)}-{chr(LAST)}]"
# What could reach the HTML as a placeholder without being one.
LOOKALIKE = re.compile(rf"{ANY}|&(?=#(?:[xX]0*3[0-9a-fA-F]{{4}}|0*2\d{{5}});)|%(?=F0%B[4-9A-F])")
ENCODED = re.compile(r"%F0%B[4-9A-F]%[89AB][0-9A-F]%[89AB][0-9A-F]")
URL = re.compile(r'(?:href|src)="[^"]*"')
PLACEHOLDER = re.compile(ANY)
PLACE = re.compile(rf"<code[^>]*>[^<]*|<(?:a|img) [^>]*>|</?table>|(<br />\n?)?({ANY})")
AFTER_DISPLAY = re.compile(r'(<span class="ak-math-block"(?>(?:[^<]++|<(?!/span>))*)</span>)<br />\n?')
# CPU time for all the formulas of one answer. Later ones are shown as their source.
MAX_MATH_SECONDS = 1


class Piece(NamedTuple):
    source: str
    # The whole formula, if this is one of its lines.
    tex: str = ""
    display: bool = False
    first: bool = True
    is_break: bool = False


class Placeholders:
    def __init__(self) -> None:
        self.characters: dict[Piece, str] = {}

    def add(self, piece: Piece) -> str:
        if FIRST + len(self.characters) > LAST:
            raise TooCostly
        return self.characters.setdefault(piece, chr(FIRST + len(self.characters)))

    def literal(self, text: str) -> str:
        return self.add(Piece(text))

    def hide(self, match: re.Match[str]) -> str:
        return self.literal(match[0])

    def end_of_url(self) -> str:
        """comrak ends a bare URL at "<". Both characters are removed again."""
        return "<" + self.literal("")

    def restore(self, html: str) -> str:
        pieces = {character: piece for piece, character in self.characters.items()}
        deadline, in_table = time.thread_time() + MAX_MATH_SECONDS, False
        mathml: dict[tuple[str, bool], str | None] = {}

        def source(character: str) -> str:
            return pieces[character].source if character in pieces else character

        def replace(match: re.Match[str]) -> str:
            nonlocal in_table
            if not match[2]:
                text = match[0]
                if text.endswith("table>"):
                    in_table = text == "<table>"
                elif not text.startswith("<code"):
                    text = URL.sub(lambda url: ENCODED.sub(encoded_source, url[0]), text)
                return PLACEHOLDER.sub(lambda each: escape(source(each[0])), text)
            before, piece = match[1] or "", pieces.get(match[2]) or Piece(match[2])
            if piece.is_break and in_table and not _fills_cell(html, match.start()):
                return "<br>"
            if piece.tex:
                if (key := (piece.tex, piece.display)) not in mathml:
                    mathml[key] = typeset(piece.tex, display=piece.display) if time.thread_time() < deadline else None
                if math := mathml[key]:
                    return before + _wrap(math, piece.display) if piece.first else ""
            return before + escape(piece.source)

        def encoded_source(match: re.Match[str]) -> str:
            return quote(source(unquote(match[0])), safe="%*$#")

        if empty := self.characters.get(Piece("")):
            html = html.replace(f"&lt;{empty}", "").replace(f"%3C{quote(empty)}", "")
        html = PLACE.sub(replace, html)
        return AFTER_DISPLAY.sub(r"\1", html) if mathml else html


def _fills_cell(html: str, at: int) -> bool:
    """A cell that holds only "<br>" is about that tag."""
    return html.endswith(("<td>", "<th>", '">'), 0, at) and html.startswith("</t", at + 1)


def _wrap(math: str, display: bool) -> str:
    attributes = 'class="ak-math-block" tabindex="0"' if display else 'class="ak-math"'
    return f'<span {attributes} dir="ltr">{math}</span>'
