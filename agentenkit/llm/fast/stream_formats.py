"""Finds the deltas in each API's stream events: the events that only add text to one part."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Protocol

from agentenkit.llm import tiers

Json = dict[str, Any]


@dataclass(slots=True)
class Delta:
    """The event adds `holder[field]` to the part that `lane` names, and says nothing else."""

    lane: Hashable
    holder: Json
    field: str
    # Whether people read it as it arrives.
    spoken: bool = True
    # It also opens its part, so later deltas may join it but it joins none.
    opens: bool = False


# An event that says nothing at all.
EMPTY = Delta(None, {}, "")


class Format(Protocol):
    # The service tier that the stream named, where pydantic_ai does not read it.
    tier: str | None = None

    def delta(self, event: Json) -> Delta | None:
        """May correct the event in place, and may raise on one of an unknown shape."""


class ChatCompletions(Format):
    def __init__(self) -> None:
        self._renumbered = 0
        self._service_tier = None
        # By the index that the server uses: the id of its open call, and the index that the SDK sees.
        self._open: dict[int | None, tuple[str | None, int]] = {}

    def delta(self, event: Json) -> Delta | None:
        (choice,) = event["choices"]
        # The SDK overlooks a finish reason that comes without a delta.
        delta = choice["delta"] = choice.get("delta") or {}
        for call in delta.get("tool_calls") or ():
            self._renumber(call)
        if (tier := event.get("service_tier")) and tier != self._service_tier:
            self._service_tier = tier
            return None
        if choice.get("finish_reason") or choice.get("logprobs") or choice.get("error"):
            return None
        if event.get("usage") or event.get("error"):
            return None
        match [field for field, value in delta.items() if value and field != "role"]:
            case [("content" | "reasoning_content" | "reasoning") as field]:
                return Delta(field, delta, field)
            case ["tool_calls"]:
                (call,) = delta["tool_calls"]
                fields = {field for field, value in (call | call["function"]).items() if value}
                opens = not fields <= {"index", "type", "function", "arguments"}
                return Delta(call["index"], call["function"], "arguments", spoken=False, opens=opens)
            case []:
                return EMPTY
        return None

    def _renumber(self, call: Json) -> None:
        """Some gateways send every call with the same index, and the SDK would join them into one."""
        index, call_id = call.get("index"), call.get("id")
        known = self._open.get(index)
        if known is None and index is not None:
            # It stays as it is, since an event that we cannot read reaches the SDK unchanged.
            known = (call_id, index)
        elif known is None or (call_id and known[0] and call_id != known[0]):
            self._renumbered += 1
            known = (call_id, -self._renumbered)
        self._open[index] = (call_id or known[0], known[1])
        call["index"] = known[1]


class Responses(Format):
    def delta(self, event: Json) -> Delta | None:
        match kind := event["type"]:
            case "response.output_text.delta" if not event.get("logprobs"):
                return Delta((kind, event["item_id"], event["content_index"]), event, "delta")
            case "response.reasoning_summary_text.delta":
                return Delta((kind, event["item_id"], event["summary_index"]), event, "delta")
            case "response.reasoning_text.delta":
                return Delta((kind, event["item_id"], event["content_index"]), event, "delta", spoken=False)
            case "response.function_call_arguments.delta":
                return Delta((kind, event["item_id"]), event, "delta", spoken=False)
        return None


class Messages(Format):
    """Anthropic's."""

    def delta(self, event: Json) -> Delta | None:
        if event["type"] == "message_start":
            usage = event["message"]["usage"]
            self.tier = tiers.at_anthropic(usage.get("speed"), usage.get("inference_geo"), usage.get("service_tier"))
        if event["type"] != "content_block_delta":
            return None
        delta = event["delta"]
        match kind := delta["type"]:
            case "text_delta":
                return Delta((kind, event["index"]), delta, "text")
            case "thinking_delta":
                return Delta((kind, event["index"]), delta, "thinking")
            case "input_json_delta":
                return Delta((kind, event["index"]), delta, "partial_json", spoken=False)
        return None


def format_at(path: str) -> Format | None:
    formats: dict[str, type[Format]] = {"completions": ChatCompletions, "responses": Responses, "messages": Messages}
    found = formats.get(path.rpartition("/")[2])
    return found() if found else None
