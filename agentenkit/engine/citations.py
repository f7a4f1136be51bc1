"""Shows a model the numbered sources of its tools, and works out what its reply cites."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from agentenkit.conf import config
from agentenkit.definitions import tool_results
from agentenkit.llm.types import Reply
from agentenkit.models import ToolCall
from agentenkit.parts import Source, text_of
from agentenkit.transitions.sources import MAX_POSITIONS, Stored
from agentenkit.utils import citation_markers, lazy_imports
from agentenkit.utils.links import safe_link
from agentenkit.utils.values import clean_text

MAX_SOURCES_OF_CALL, MAX_SOURCES_OF_ANSWER = 50, 200
TITLE_CHARS, URL_CHARS, PASSAGE_CHARS = 300, 2000, 4000
HOW_TO_CITE = "Sources. After a statement that you take from one, write its number in square brackets, as below."


def stored_sources(given: list[tool_results.Source]) -> list[Stored]:
    sources = []
    for each in given[:MAX_SOURCES_OF_CALL]:
        source = each if isinstance(each, Mapping) else {"url": each}
        passage = source.get("passage") or source.get("text")
        title, url, passage = _cleaned(source.get("title"), source.get("url"), passage)
        sources.append({"title": title, "url": url} | ({"passage": passage} if passage else {}))
    return sources


def _cleaned(title: Any, url: Any, passage: Any) -> tuple[str, str, str]:
    title, url, passage = (clean_text(str(each or "")) for each in (title, url, passage))
    title = " ".join((title or url or passage[:60])[:TITLE_CHARS].split())
    return title, safe_link(url) if len(url) <= URL_CHARS else "", passage[:PASSAGE_CHARS]


def with_sources(result: str, call: ToolCall) -> str:
    """A tool's result as the model reads it."""
    if not (numbered := [source for source in call.sources if "number" in source]):
        return result
    # A subagent's answer already says what its passages do.
    passages = call.reason != ToolCall.Reason.SUBAGENT
    # Numbers would spoil the values of structured output.
    is_structured = getattr(lazy_imports.agent_class(call.agent), "output_model", None)
    listed = "\n\n".join(["Sources:" if is_structured else HOW_TO_CITE, *(_item(each, passages) for each in numbered)])
    pieces = [result, listed]
    if len(result) + len(listed) > config().max_result_chars_for_model:
        # The end will be cut off, and that must not take all of the shorter one.
        pieces.sort(key=len)
    return "\n\n".join(filter(None, pieces))


def _item(source: Stored, with_passage: bool) -> str:
    url = "".join(source["url"].split())
    heading = _without_markers(source["title"]) + (f" ({url})" if url and url != source["title"] else "")
    passage = _without_markers(source.get("passage", "")) if with_passage else ""
    return f"[{source['number']}] {heading}\n{passage}".rstrip()


def _without_markers(text: str) -> str:
    """A document's own footnotes get round brackets, or the model would copy them and so cite the wrong source."""
    markers = citation_markers.find(text)
    return citation_markers.replace(text, {each: f"({text[each.start + 1 : each.end - 1]})" for each in markers})


def with_cited(reply: Reply, cited: list[Source], source_count: int) -> Reply:
    """Add the tools' sources. Those that the model gave itself, as from a web search, then get unused numbers."""
    text = text_of(reply.parts)
    written = {each.number for each in reply.sources if any(_ends_marker(text, at, each) for at in each.positions)}
    if not (cited := [source for source in cited if source.number not in written]):
        return reply
    first = max([source_count, *written])
    own = [each if each.number in written else replace(each, number=first + each.number) for each in reply.sources]
    return replace(reply, sources=sorted([*cited, *own], key=lambda source: source.number))


def _ends_marker(text: str, at: int, source: Source) -> bool:
    return text.endswith(f"[{source.number}]", 0, at)


def checked_sources(reply: Reply, unguarded: Reply, cited: list[Source], *, is_json: bool) -> list[Source]:
    """If a guard rewrote the text but left the sources alone, they may show what it withheld.

    A tool's source whose number is still in the text then loses its passage, and any other is dropped.
    """
    text = text_of(reply.parts)
    if not (reply.sources and text):
        return []
    shift = text.find(text_of(unguarded.parts))
    withheld = shift < 0 and reply.sources == unguarded.sources
    of_tools = {source.number for source in cited if source in unguarded.sources}
    written = citation_markers.positions(text, is_json=is_json) if of_tools else {}
    checked = []
    for source in reply.sources[:MAX_SOURCES_OF_ANSWER]:
        if source.number in of_tools:
            positions = written.get(source.number, [])
            is_kept = bool(positions)
        else:
            positions = [at + shift for at in source.positions if shift >= 0 and 0 <= at <= len(text) - shift]
            is_kept = not withheld
        if is_kept:
            fields = _cleaned(source.title, source.url, "" if withheld else source.passage)
            checked.append(Source(int(source.number), *fields, positions[:MAX_POSITIONS]))
    return checked
