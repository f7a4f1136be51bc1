"""Finds the deltas in each API's stream: the events that only add text to one part of the reply."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

from agentenkit.llm.stream_events import Api, Json


@dataclass(slots=True)
class Delta:
    """The event adds `holder[field]` to the part that `part_key` identifies."""

    part_key: Hashable
    holder: Json
    field: str
    # Whether people read it as it arrives, unlike a tool call's arguments.
    shown: bool = True
    # It also starts its part, so it cannot be merged into an earlier delta.
    starts_part: bool = False


# An event with no content.
EMPTY = Delta(None, {}, "")


def _in_completions(event: Json) -> Delta | None:
    (choice,) = event["choices"]
    if choice.get("finish_reason") or choice.get("logprobs") or choice.get("error"):
        return None
    if event.get("usage") or event.get("error"):
        return None
    delta = choice["delta"]
    match [field for field, value in delta.items() if value and field != "role"]:
        case [("content" | "reasoning_content" | "reasoning") as field]:
            return Delta(field, delta, field)
        case ["tool_calls"]:
            (call,) = delta["tool_calls"]
            fields = {field for field, value in (call | call["function"]).items() if value}
            starts_part = not fields <= {"index", "type", "function", "arguments"}
            return Delta(call["index"], call["function"], "arguments", shown=False, starts_part=starts_part)
        case []:
            return EMPTY
    return None


def _in_responses(event: Json) -> Delta | None:
    match kind := event["type"]:
        case "response.output_text.delta" if not event.get("logprobs"):
            return Delta((kind, event["item_id"], event["content_index"]), event, "delta")
        case "response.reasoning_summary_text.delta":
            return Delta((kind, event["item_id"], event["summary_index"]), event, "delta")
        case "response.reasoning_text.delta":
            return Delta((kind, event["item_id"], event["content_index"]), event, "delta", shown=False)
        case "response.function_call_arguments.delta":
            return Delta((kind, event["item_id"]), event, "delta", shown=False)
    return None


def _in_messages(event: Json) -> Delta | None:
    if event["type"] != "content_block_delta":
        return None
    delta = event["delta"]
    match kind := delta["type"]:
        case "text_delta":
            return Delta((kind, event["index"]), delta, "text")
        case "thinking_delta":
            return Delta((kind, event["index"]), delta, "thinking")
        case "input_json_delta":
            return Delta((kind, event["index"]), delta, "partial_json", shown=False)
    return None


# Each may raise on an event of an unknown shape.
FIND_DELTA: dict[Api, Callable[[Json], Delta | None]] = {
    "completions": _in_completions,
    "responses": _in_responses,
    "messages": _in_messages,
}
