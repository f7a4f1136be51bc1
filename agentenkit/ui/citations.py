"""An answer's text as HTML, with a numbered link wherever it cites a source."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from django.utils.html import escape, format_html

from agentenkit.parts import Source
from agentenkit.ui import markdown
from agentenkit.ui.markdown_limits import HTML_PER_CHAR
from agentenkit.utils import citation_markers
from agentenkit.utils.citation_markers import MARK, MARKS, Marker

TAG = re.compile(r"(<[^>]*>)")
# No link may be inside these.
CLOSED_TAG = re.compile(r"<(/?)(?:a|code|button)\b")
CLOSING_EMPHASIS = re.compile(r"[*_~]+(?!\w)|")
FORMULA = re.compile(r"<math\b.*?</math>", re.DOTALL)
DIGITS = re.compile(r"([0-9]+)")
# Characters for repeated links, besides those in proportion to the text.
SPARE_HTML = 100_000


class Citation(NamedTuple):
    # Empty where the text has no number, as for a provider's search.
    marker: Marker
    written: str
    html: str


def render(text: str, sources: Sequence[Source], entry_id: str = "") -> str:
    """A citation that would change how the Markdown reads is left out."""
    if not (citations := _citations(text, sources, entry_id)) or MARK[0] in text:
        return markdown.render(text)
    written = [each for each in citations if each.written]
    # A mark that replaces a number has the same effect as that, but one that is added may not be harmless.
    citations = written + [each for each in citations if not each.written]
    html = _marked(text, citations)
    if len(written) < len(citations):
        without_added = _marked(text, written)
        if MARKS.sub("", html) != MARKS.sub("", without_added):
            citations, html = written, without_added
    whole = {int(index) for index in MARKS.findall(FORMULA.sub("", html))}
    if len(whole) < len(citations):
        # The others are in a formula, or highlighting has split them.
        citations = [each for index, each in enumerate(citations) if index in whole]
        html = _marked(text, citations)
    return _with_links(html, citations)


def linked(html: str, sources: Sequence[Source], entry_id: str) -> str:
    """For a piece of an answer that streams, which is already HTML."""
    if not sources or MARK[0] in html:
        return html
    by_number, left = {source.number: source for source in sources}, HTML_PER_CHAR * len(html) + SPARE_HTML
    formulas = [range(*each.span()) for each in FORMULA.finditer(html)]
    citations = []
    for marker in citation_markers.anywhere(html):
        written = html[marker.start : marker.end]
        found = {number: by_number[number] for number in marker.numbers if number in by_number}
        if found and left > 0 and escape(written) == written and not any(marker.start in each for each in formulas):
            citations.append(_citation(marker, written, found, entry_id))
            left -= len(citations[-1].html)
    return _with_links(_with_marks(html, citations), citations)


def _citations(text: str, sources: Sequence[Source], entry_id: str) -> list[Citation]:
    if not any(source.positions for source in sources):
        return []
    markers = {each.end: each for each in [*citation_markers.find(text), *citation_markers.find(text, is_json=True)]}
    cited: dict[Marker, dict[int, Source]] = {}
    for source, at in _places_to_link(text, sources, entry_id):
        marker = markers.get(at) or markers.get(end := _end_of_words(text, at))
        if not (marker and source.number in marker.numbers):
            marker = Marker(end := _end_of_words(text, at), end, ())
        cited.setdefault(marker, {})[source.number] = source
    return [_citation(marker, text[marker.start : marker.end], found, entry_id) for marker, found in cited.items()]


def _places_to_link(text: str, sources: Sequence[Source], entry_id: str) -> Iterator[tuple[Source, int]]:
    """Each link repeats its source's address and passage, so all but a source's first share a budget."""
    left = HTML_PER_CHAR * len(text) + SPARE_HTML
    for source in sources:
        size = len(_link(source, "", entry_id))
        places = source.positions[: 1 + left // size]
        left -= size * len(places[1:])
        yield from ((source, at) for at in places)


def _citation(marker: Marker, written: str, sources: dict[int, Source], entry_id: str) -> Citation:
    if len(marker.numbers) <= 1:
        links = [_link(sources[number], f"[{number}]", entry_id) for number in sorted(sources)]
        return Citation(marker, written, "".join(links))
    by_digits = {str(number): _link(source, str(number), entry_id) for number, source in sources.items()}
    pieces = [by_digits.get(piece) or escape(piece) for piece in DIGITS.split(written)]
    return Citation(marker, written, f'<span class="ak-cites">{"".join(pieces)}</span>')


def _marked(text: str, citations: list[Citation]) -> str:
    return markdown.render(_with_marks(text, citations))


def _with_marks(text: str, citations: list[Citation]) -> str:
    return citation_markers.replace(text, {each.marker: MARK % index for index, each in enumerate(citations)})


def _end_of_words(text: str, at: int) -> int:
    """A cited passage may end after a line break or a table's row, or before the end of its emphasis."""
    at = len(text[:at].rstrip(" \t\r\n|"))
    return closing.end() if (closing := CLOSING_EMPHASIS.match(text, at)) else at


def _with_links(html: str, citations: list[Citation]) -> str:
    def cited(mark: re.Match[str]) -> Citation:
        # A character reference in the text can look like a mark.
        return (
            citations[int(mark[1])] if int(mark[1]) < len(citations) else Citation(Marker(0, 0, ()), mark[0], mark[0])
        )

    pieces, waiting, depth = [], [], 0
    for piece in TAG.split(html):
        if not piece.startswith("<") and not depth:
            pieces.append(MARKS.sub(lambda mark: cited(mark).html, piece))
            continue
        waiting += [each.html for each in map(cited, MARKS.finditer(piece)) if not each.written]
        pieces.append(MARKS.sub(lambda mark: escape(cited(mark).written), piece))
        if tag := CLOSED_TAG.match(piece):
            depth += -1 if tag[1] else 1
        if not depth:
            pieces += dict.fromkeys(waiting)
            waiting.clear()
    return "".join(pieces)


def _link(source: Source, label: str, entry_id: str) -> str:
    """Without an address, it leads to the source's place in the list under the answer."""
    title, listed = f"{source.title}\n\n{source.passage[:300]}".strip(), f"ak-{entry_id}-source-{source.number}"
    target = format_html(' href="{}" target="_blank" rel="noopener noreferrer"', source.url) if source.url else ""
    target = target or format_html(' href="#{}"', listed)
    shows = format_html(' data-ak-source="{}"', listed) if source.passage or not source.url else ""
    return format_html('<a class="ak-cite"{} title="{}"{}>{}</a>', target, title, shows, label)
