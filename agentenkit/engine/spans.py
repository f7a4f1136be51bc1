"""OpenTelemetry spans for model calls."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from opentelemetry.trace import Span, SpanKind

from agentenkit.llm.types import Media, Reply, Request, Result
from agentenkit.models import Run
from agentenkit.parts import Call
from agentenkit.telemetry import tracing

# Providers whose name in OpenTelemetry's GenAI conventions differs from ours.
PROVIDERS = {
    "openai-chat": "openai",
    "openai-responses": "openai",
    "google": "gcp.gemini",
    "google-cloud": "gcp.vertex_ai",
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}


@contextmanager
def model_span(run: Run, request: Request) -> Iterator[Span]:
    provider, _colon, model = request.model.name.partition(":")
    attributes = {"provider.name": PROVIDERS.get(provider, provider), "request.model": model}
    attributes["conversation.id"] = str(run.thread_id)
    with tracing.span("chat", model, attributes, kind=SpanKind.CLIENT) as span:
        if tracing.takes_content(span):
            tracing.add_content(span, "system_instructions", [{"type": "text", "content": request.instructions}])
            tracing.add_content(span, "input.messages", [_message(turn.role, turn.parts) for turn in request.turns])
        yield span


def describe_reply(span: Span, reply: Reply) -> None:
    if not span.is_recording():
        return
    calls = any(isinstance(part, Call) for part in reply.parts)
    finish = "length" if reply.truncated else "tool_call" if calls else "stop"
    span.set_attribute("gen_ai.response.finish_reasons", [finish])
    if reply.usage:
        span.set_attribute("gen_ai.usage.input_tokens", reply.usage.input_tokens)
        span.set_attribute("gen_ai.usage.output_tokens", reply.usage.output_tokens)
        span.set_attribute("gen_ai.usage.cache_read.input_tokens", reply.usage.cached_tokens)
    tracing.add_content(span, "output.messages", [_message("assistant", reply.parts) | {"finish_reason": finish}])


def _message(role: str, parts: Sequence[Any]) -> dict[str, Any]:
    return {"role": role, "parts": [_part(part) for part in parts]}


def _part(part: Any) -> dict[str, Any]:
    if isinstance(part, Call):
        return {"type": "tool_call", "id": part.id, "name": part.name, "arguments": part.arguments}
    if isinstance(part, Result):
        return {"type": "tool_call_response", "id": part.id, "response": part.text}
    if isinstance(part, Media):
        return {"type": "text", "content": f"[{part.media_type}: {part.name}]"}
    return {"type": part.type, "content": part.text}
