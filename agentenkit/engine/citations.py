"""Checks a reply's sources before they are stored with its message."""

from agentenkit.llm.types import Reply
from agentenkit.parts import Source, text_of
from agentenkit.utils.links import safe_link
from agentenkit.utils.values import clean_text

MAX_SOURCES, MAX_POSITIONS = 100, 50
TITLE_CHARS, URL_CHARS, PASSAGE_CHARS = 300, 2000, 2000


def checked_sources(reply: Reply, unguarded: Reply) -> list[Source]:
    """If a guard rewrote the text but left the sources alone, they are dropped: they may show what it withheld."""
    if not reply.sources:
        return []
    text = text_of(reply.parts)
    shift = text.find(text_of(unguarded.parts))
    if not text or (shift < 0 and reply.sources == unguarded.sources):
        return []
    return [
        Source(
            int(source.number),
            clean_text(source.title or source.url)[:TITLE_CHARS],
            safe_link(clean_text(source.url)) if len(source.url) <= URL_CHARS else "",
            clean_text(source.passage)[:PASSAGE_CHARS],
            [at + shift for at in source.positions[:MAX_POSITIONS] if shift >= 0 and 0 <= at <= len(text) - shift],
        )
        for source in reply.sources[:MAX_SOURCES]
    ]
