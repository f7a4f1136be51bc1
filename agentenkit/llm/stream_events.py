"""Splits a provider's stream into events, and corrects those that its SDK would misread."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

from pydantic_core import from_json, to_json

from agentenkit.llm import service_tiers
from agentenkit.llm.call_deltas import CallDeltas

Json = dict[str, Any]
# Chat Completions, Responses and Anthropic's Messages, by the last segment of their URLs.
Api = Literal["completions", "responses", "messages"]
# What looking into an event of an unknown shape may raise. Such an event goes to the SDK as it is.
UNKNOWN_SHAPE = (LookupError, TypeError, ValueError, AttributeError)
DONE = (b"data: [DONE]", b"data:[DONE]")


class EventReader:
    """One for each response. `feed` takes the provider's bytes, and yields those that the SDK should read."""

    # Whether the socket may be left unread until the page's next update.
    can_wait = False

    def __init__(self, api: Api) -> None:
        self.api = api
        # The service tier that the stream named, where pydantic_ai does not read it.
        self.tier: str | None = None
        # Whether the server marked the end of the stream.
        self.done = False
        self._buffer = bytearray()
        self._after_return = False
        self._calls = CallDeltas()

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        for raw in self._split(chunk):
            yield from self._for_sdk(raw, *self._parse(raw))

    def finish(self) -> Iterator[bytes]:
        self.done |= self._buffer.rstrip().endswith(DONE)
        yield bytes(self._buffer)

    def _split(self, chunk: bytes) -> list[bytes]:
        """The events that this chunk completes. Lines may end in LF, CR or both."""
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        self._buffer += chunk
        if self._buffer.find(b"\n\n", -len(chunk) - 1) < 0:
            return []
        events = bytes(self._buffer).split(b"\n\n")
        self._buffer = bytearray(events.pop())
        return events

    def _parse(self, raw: bytes) -> tuple[bytes, Json | None]:
        """The lines before `data:`, and the corrected data. None if that is not one line of JSON."""
        head, _, data = raw.partition(b"data:")
        if head and not head.endswith(b"\n"):
            return head, None
        event = None
        with suppress(*UNKNOWN_SHAPE):
            self._correct(event := from_json(data))
        return head, event

    def _for_sdk(self, raw: bytes, head: bytes, event: Json | None) -> Iterator[bytes]:
        if isinstance(event, dict) and event.get("error") and event.get("usage"):
            # The SDK raises at an error without reading the usage, so that goes first.
            yield encode(head, {key: value for key, value in event.items() if key != "error"} | {"choices": []})
        self.done |= event is None and raw.rstrip().endswith(DONE)
        yield raw + b"\n\n" if event is None else encode(head, event)

    def _correct(self, event: Json) -> None:
        if self.api == "completions":
            (choice,) = event["choices"]
            # The SDK overlooks a finish reason that comes without a delta.
            delta = choice["delta"] = choice.get("delta") or {}
            for call in delta.get("tool_calls") or ():
                self._calls.correct(call)
        elif self.api == "messages" and event["type"] == "message_start":
            usage = event["message"]["usage"]
            self.tier = service_tiers.at_anthropic(
                usage.get("speed"), usage.get("inference_geo"), usage.get("service_tier")
            )


def encode(head: bytes, event: Json) -> bytes:
    return b"%bdata: %b\n\n" % (head, to_json(event))
