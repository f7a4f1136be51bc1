"""Makes a `Reply` of pydantic_ai's response."""

from dataclasses import replace
from typing import Any

from pydantic_ai import messages as ai
from pydantic_ai.models import Model
from yarl import URL

from agentenkit.compat.pydantic_ai import is_a
from agentenkit.llm import malformed_calls, web_search
from agentenkit.llm.messages import json_object
from agentenkit.llm.types import PAUSED, ModelFailure, Reply, Request, Usage
from agentenkit.parts import Call, Reasoning, Text
from agentenkit.utils.values import dumps

# Only what pydantic_ai reads when it sends a message back is kept.
PART_FIELDS = ("id", "signature", "provider_name")
MESSAGE_FIELDS = ("provider_name", "canonical_system", "model_name", "provider_response_id")
MESSAGE_DETAILS = ("store", "input_transformations")
BULKY_PART_DETAILS = ("logprobs", "annotations")
# Finish reasons of servers that speak Chat Completions, such as vLLM and DeepSeek. pydantic_ai ignores them.
GAVE_UP = ("error", "abort", "aborted", "insufficient_system_resource")


def reply_of(response: ai.ModelResponse, request: Request, model: Model, usage: Usage | None, *, done: bool) -> Reply:
    """`done` says that the stream ended with [DONE]."""
    details = response.provider_details or {}
    ended = details.get("finish_reason") or response.finish_reason == "content_filter"
    if not ended and (reason := _implied_finish_reason(response, request, model, usage if done else None)):
        response, details = replace(response, finish_reason=reason), details | {"finish_reason": reason}
    _check_ending(response, details, model)
    paused = details.get("finish_reason") == "pause_turn"
    truncated = not paused and _ends_early(response, details, model)
    spaced = web_search.with_breaks(list(response.parts))
    parts = [part for each in spaced if (part := _part(each, model))]
    if truncated and response.parts and _is_half_a_call(response.parts[-1]):
        parts.pop()
    kept = {name: details[name] for name in MESSAGE_DETAILS if name in details}
    provider = _provider_data(response, MESSAGE_FIELDS, kept)
    if response.provider_url and is_a(model, "OpenAIResponsesModel"):
        # Its ids mean something only to the server that made them.
        provider["provider_url"] = str(URL(response.provider_url).with_user(None))
    if paused:
        provider[PAUSED] = True
    return Reply(parts, usage, truncated, provider, web_search.sources_of(spaced))


def _implied_finish_reason(
    response: ai.ModelResponse, request: Request, model: Model, final_usage: Usage | None
) -> ai.FinishReason | None:
    if is_a(model, "GroqModel"):
        # pydantic_ai hides Groq's `tool_use_failed`, and ends the stream there. It adds the call if it can parse it.
        if any(isinstance(part.args, dict) for part in response.tool_calls):
            return "tool_call"
        raise ModelFailure("malformed_call", "tool_use_failed")
    # [DONE] alone is not enough: a gateway may write it after losing its own connection.
    if final_usage and is_a(model, "OpenAIChatModel"):
        cap = {**request.model.options, **request.options}.get("max_tokens")
        return "length" if cap and final_usage.output_tokens >= cap else "stop"
    return None


def _check_ending(response: ai.ModelResponse, details: dict[str, Any], model: Model) -> None:
    given = details.get("finish_reason")
    if response.finish_reason == "content_filter":
        reason = details.get("refusal") or details.get("block_reason") or given
        raise ModelFailure("content", f"The provider refused the content: {reason}")
    if malformed_calls.FINISH_REASON.search(str(given)):
        raise ModelFailure("malformed_call", str(given))
    if response.finish_reason == "error" or given in GAVE_UP:
        raise ModelFailure("unavailable", f"The provider gave up on its answer: {given}")
    # For Chat Completions, pydantic_ai makes up a finish reason where the stream had none.
    if not given and (response.finish_reason is None or is_a(model, "OpenAIChatModel")):
        raise ModelFailure("cut", "The stream ended before the answer did.")


def _ends_early(response: ai.ModelResponse, details: dict[str, Any], model: Model) -> bool:
    """Only in Chat Completions may a reason that pydantic_ai does not know, such as "eos", mean a whole answer."""
    if response.finish_reason is None:
        return details["finish_reason"] == "model_length" or not is_a(model, "OpenAIChatModel")
    return response.finish_reason == "length"


def _part(part: ai.ModelResponsePart, model: Model) -> Text | Reasoning | Call | None:
    if isinstance(part, ai.NativeToolCallPart | ai.NativeToolReturnPart):
        return web_search.stored(part, model)
    if not isinstance(part, ai.TextPart | ai.ThinkingPart | ai.ToolCallPart):
        return None
    kept = {name: value for name, value in (part.provider_details or {}).items() if name not in BULKY_PART_DETAILS}
    if not (is_a(model, "AnthropicModel") or is_a(model, "OpenAIResponsesModel")):
        kept.pop("citations", None)
    provider = _provider_data(part, PART_FIELDS, kept)
    if isinstance(part, ai.ToolCallPart):
        arguments = part.args if part.args and isinstance(part.args, str) else dumps(part.args or {})
        return Call(part.tool_call_id, part.tool_name, arguments, provider)
    return (Text if isinstance(part, ai.TextPart) else Reasoning)(part.content, provider)


def _is_half_a_call(part: ai.ModelResponsePart) -> bool:
    return (
        isinstance(part, ai.ToolCallPart) and not isinstance(part.args, dict) and json_object(part.args or "") is None
    )


def _provider_data(source: object, fields: tuple[str, ...], details: dict[str, Any]) -> dict[str, Any]:
    data = {name: value for name in fields if (value := getattr(source, name, None))}
    return data | {"provider_details": details} if details else data
