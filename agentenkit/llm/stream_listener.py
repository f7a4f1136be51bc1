"""Passes the pieces of a reply from pydantic_ai's events to the engine's listener."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from pydantic_ai import messages as ai

from agentenkit.llm.types import Listener, TextKind
from agentenkit.llm.web_search import BREAK
from agentenkit.parts import Call, Reasoning, Text, reasoning_of, text_of
from agentenkit.utils.values import clean_text, dumps

KINDS: list[tuple[TextKind, type[Text | Reasoning], Callable[[Iterable[object]], str]]] = [
    ("text", Text, text_of),
    ("reasoning", Reasoning, reasoning_of),
]


class StreamListener:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._kind: TextKind = "text"
        self._sent: dict[TextKind, list[str]] = {"text": [], "reasoning": []}
        self._reasoning_part: int | None = None
        self._call_parts: set[int] = set()
        self._needs_break = False

    def on_event(self, event: ai.ModelResponseStreamEvent) -> None:
        match event:
            case ai.PartStartEvent(part=ai.TextPart(content=text)):
                self.on_text(event.index, "text", text)
            case ai.PartStartEvent(part=ai.ThinkingPart(content=text)):
                self.on_text(event.index, "reasoning", text)
            case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)):
                self.on_text(event.index, "text", text)
            case ai.PartDeltaEvent(delta=ai.ThinkingPartDelta(content_delta=str(text))):
                self.on_text(event.index, "reasoning", text)
            case ai.PartStartEvent(part=ai.NativeToolCallPart()) if event.index not in self._call_parts:
                self._call_parts.add(event.index)
                self._needs_break = bool(self._sent["text"])
            # The SDK may report the start of one call twice.
            case ai.PartStartEvent(part=ai.ToolCallPart() as call) if event.index not in self._call_parts:
                self._call_parts.add(event.index)
                self._listener("arguments", call.tool_name)
                self.on_arguments(_as_text(call.args))
            case ai.PartDeltaEvent(delta=ai.ToolCallPartDelta(args_delta=arguments)):
                self.on_arguments(_as_text(arguments))

    def on_text(self, part: int, kind: TextKind, text: str) -> None:
        if not text:
            return
        self._kind = kind
        if kind == "reasoning":
            if self._reasoning_part not in (None, part):
                text = "\n\n" + text
            self._reasoning_part = part
        elif self._needs_break:
            text, self._needs_break = BREAK + text, False
        self._send(text)

    def on_arguments(self, text: str) -> None:
        self._listener("arguments", text)

    def as_streamed(self, parts: list[Text | Reasoning | Call]) -> list[Text | Reasoning | Call]:
        """If parts streamed alternately, their texts are not in the order shown. The first then gets all the text."""
        parts = list(parts)
        for kind, part_type, joined in KINDS:
            if (sent := "".join(self._sent[kind])) != joined(parts):
                for index, part in enumerate(parts):
                    if isinstance(part, part_type) and part.text:
                        parts[index], sent = replace(part, text=sent), ""
        return parts

    def _send(self, text: str) -> None:
        self._sent[self._kind].append(text)
        self._listener(self._kind, clean_text(text))


def _as_text(arguments: str | dict[str, Any] | None) -> str:
    return dumps(arguments) if isinstance(arguments, dict) else arguments or ""
