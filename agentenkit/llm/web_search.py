"""A provider's own web search: asking for it, keeping its parts for later turns, and reading its citations."""

from dataclasses import replace
from typing import Any

from pydantic_ai import messages as ai
from pydantic_ai.models import Model
from pydantic_ai.native_tools import AbstractNativeTool, WebSearchTool
from pydantic_core import from_json, to_json

from agentenkit.compat.pydantic_ai import is_a
from agentenkit.llm.types import NATIVE, Request
from agentenkit.parts import Reasoning, Source

NativePart = ai.NativeToolCallPart | ai.NativeToolReturnPart
FIELDS = ("part_kind", "tool_name", "tool_call_id", "id", "args", "content", "outcome", "provider_details")
# Between the text before a search and the text after it, which providers send with no space.
BREAK = "\n\n"


def tools_for(request: Request, model: Model) -> list[AbstractNativeTool]:
    if not (request.max_searches and (options := request.model.web_search)):
        return []
    tool = WebSearchTool(
        max_uses=request.max_searches,
        allowed_domains=options.allowed_domains or None,
        blocked_domains=options.blocked_domains or None,
    )
    return [replace(tool, max_uses=None) if "max_uses" in model.unsupported_native_tool_settings(tool) else tool]


def add_settings(settings: dict[str, Any], request: Request, model: Model) -> None:
    if request.max_searches and is_a(model, "OpenAIResponsesModel"):
        settings["extra_body"] = {**(settings.get("extra_body") or {}), "max_tool_calls": request.max_searches}
        # Otherwise later turns would show the model that it searched, but not what it found.
        settings.setdefault("openai_include_web_search_results", model.system == "openai")
    elif request.max_searches and model.profile.get("anthropic_supports_dynamic_filtering"):
        # Otherwise the model searches from code that it runs, which gives no citations and has no known price.
        settings.setdefault("anthropic_web_tools_allowed_callers", ["direct"])


def stored(part: NativePart, model: Model) -> Reasoning | None:
    """As reasoning with no text, which nobody is shown. It is a string, since PostgreSQL reorders an object's keys."""
    # OpenAI's other tools leave items that it must have stored.
    if part.tool_name != WebSearchTool.kind and not is_a(model, "AnthropicModel"):
        return None
    data = {name: value for name in FIELDS if (value := getattr(part, name, None)) is not None}
    return Reasoning("", {"provider_name": part.provider_name, NATIVE: to_json(data, fallback=str).decode()})


class Replay:
    """Restores the stored parts for one request. A summary or a redaction may have removed what they refer to."""

    def __init__(self) -> None:
        self._calls: set[str] = set()
        self._urls: set[str] = set()

    def part(self, provider: dict[str, Any]) -> list[NativePart]:
        data = from_json(provider[NATIVE]) | {"provider_name": provider["provider_name"]}
        if data["part_kind"] == "builtin-tool-call":
            self._calls.add(data["tool_call_id"])
            return [ai.NativeToolCallPart(**data)]
        if data["tool_call_id"] not in self._calls:
            return []
        if isinstance(results := data.setdefault("content", None), list):
            self._urls.update(each["url"] for each in results if isinstance(each, dict) and "url" in each)
        return [ai.NativeToolReturnPart(**data)]

    def with_citations(self, part: ai.TextPart) -> ai.TextPart:
        """Anthropic wants them back, but only together with the results that they point into."""
        cited = (part.provider_details or {}).get("citations") or ()
        urls = [each["url"] for each in cited if "encrypted_index" in each]
        if urls and self._urls.issuperset(urls):
            whole = ai.ContentCitationAnchor(start=0, end=len(part.content))
            part.citations = [ai.Citation([ai.WebCitationSource(url) for url in urls], anchor=whole)]
        return part


def with_breaks(parts: list[ai.ModelResponsePart]) -> list[ai.ModelResponsePart]:
    """`StreamListener` adds the same breaks while the text streams."""
    spaced: list[ai.ModelResponsePart] = []
    has_text = needs_break = False
    for part in parts:
        if isinstance(part, ai.NativeToolCallPart):
            needs_break = has_text
        elif isinstance(part, ai.TextPart) and part.content:
            spaced += [ai.TextPart(BREAK)] if needs_break else []
            has_text, needs_break = True, False
        spaced.append(part)
    return spaced


def sources_of(parts: list[ai.ModelResponsePart]) -> list[Source]:
    """One for each page that the text cites, numbered in the order of their first citations."""
    cited: list[tuple[int, ai.WebCitationSource]] = []
    start = 0
    for part in parts:
        if isinstance(part, ai.TextPart):
            for citation in part.citations or ():
                end = start + (citation.anchor.end if citation.anchor else len(part.content))
                cited += [(end, page) for page in citation.sources if isinstance(page, ai.WebCitationSource)]
            start += len(part.content)
    by_url: dict[str, list[tuple[int, ai.WebCitationSource]]] = {}
    for end, page in sorted(cited, key=lambda each: each[0]):
        by_url.setdefault(page.url, []).append((end, page))
    sources = []
    for number, (url, found) in enumerate(by_url.items(), 1):
        passages = dict.fromkeys(excerpt for _end, page in found for excerpt in page.excerpts)
        positions = sorted({end for end, _page in found})
        sources.append(Source(number, found[0][1].title or url, url, "\n\n".join(passages), positions))
    return sources


def searches_begun(response: ai.ModelResponse) -> int:
    return sum(
        isinstance(part, ai.NativeToolCallPart) and part.tool_name == WebSearchTool.kind for part in response.parts
    )
