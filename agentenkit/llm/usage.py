"""What a provider says that a call used."""

from pydantic_ai import messages as ai
from pydantic_ai.models import Model

from agentenkit.compat.pydantic_ai import is_a
from agentenkit.llm import service_tiers
from agentenkit.llm.stream_events import EventReader
from agentenkit.llm.types import Request, Usage
from agentenkit.llm.web_search import searches_begun

# The tools that a provider runs itself and charges for, with no count that we could price.
UNCOUNTED_TOOLS = ("file_search", "code_execution", "image_generation", "x_search", "advisor")


def usage_of(response: ai.ModelResponse, request: Request, model: Model, reader: EventReader | None) -> Usage | None:
    """The response may be unfinished."""
    usage, details = response.usage, response.provider_details or {}
    if not (usage.input_tokens or usage.output_tokens):
        return Usage(web_searches=begun, partial=True) if (begun := searches_begun(response)) else None
    named = details.get("service_tier") or details.get("traffic_type") or details.get("speed")
    served = (reader and reader.tier) or (service_tiers.named(named) if named else None)
    # OpenAI's APIs report only at the end. The others report as they go.
    reports_once = is_a(model, "OpenAIChatModel") or is_a(model, "OpenAIResponsesModel")
    partial = not (reports_once or response.finish_reason or details.get("finish_reason"))
    return Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cached_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        reasoning_tokens=usage.output_reasoning_tokens or usage.details.get("reasoning_tokens", 0),
        cache_write_1h_tokens=usage.cache_write_1h_tokens,
        web_searches=searches_begun(response) if partial else getattr(usage, "web_searches", 0),
        tier=None if served == service_tiers.of_request(request) else served,
        cost_usd=usage.cost,
        other_charges=any(
            isinstance(part, ai.NativeToolCallPart) and part.tool_name in UNCOUNTED_TOOLS for part in response.parts
        ),
        partial=partial,
    )
