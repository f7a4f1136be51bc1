"""Spares the SDK most events of a stream, since its parsing costs many times more than reading them.

A run of deltas to one part reaches the listener directly, and the SDK as one merged event. pydantic_ai rewrites some
text (thinking tags, leading whitespace, invisible characters), so the shortcut never guesses what a delta means: it
takes over only after the SDK has repeated one word for word, and hands back at any character that could matter.
"""

import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

from pydantic_core import from_json, to_json

from agentenkit.compat.pydantic_ai import INVISIBLE_CHARACTERS
from agentenkit.llm.fast.stream_formats import EMPTY, Delta, Format, Json
from agentenkit.llm.stream_listener import StreamListener


@dataclass(slots=True)
class Run:
    """Deltas that the SDK has not seen, and the event that will carry them."""

    lane: Hashable
    head: bytes
    event: Json
    delta: Delta
    texts: list[str]


class SDKBypass:
    """The caller must let the SDK finish with each event that `feed` yields before it takes the next."""

    def __init__(self, api: Format, stream_listener: StreamListener, thinking_tags: Iterable[str]) -> None:
        self._api = api
        self._narrator = stream_listener
        self._is_delicate = re.compile(
            f"[{re.escape(INVISIBLE_CHARACTERS + ''.join(tag[:1] for tag in thinking_tags))}]"
        ).search
        self._unfinished = bytearray()
        self._after_return = False
        self._run: Run | None = None
        self._untold: list[str] = []

    @property
    def is_mid_run(self) -> bool:
        return self._run is not None

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        for raw in self._split(chunk):
            head, event, delta = self._parse(raw)
            if delta is EMPTY:
                continue
            if delta and self._joins_run(head, delta):
                continue
            yield from self._end_run()
            if event is None:
                yield raw + b"\n\n"
            elif delta is None:
                if _has_usage_with_error(event):
                    # The SDK raises at the error without reading the rest.
                    yield _encode(
                        head, {key: value for key, value in event.items() if key != "error"} | {"choices": []}
                    )
                yield _encode(head, event)
            else:
                yield from self._start_run(head, event, delta)
        self._tell()

    def finish(self) -> Iterator[bytes]:
        yield from self._end_run()
        yield bytes(self._unfinished)

    def _split(self, chunk: bytes) -> list[bytes]:
        """The events that this chunk completes. Lines may end in LF, CR or both."""
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        self._unfinished += chunk
        if self._unfinished.find(b"\n\n", -len(chunk) - 1) < 0:
            return []
        events = bytes(self._unfinished).split(b"\n\n")
        self._unfinished = bytearray(events.pop())
        return events

    def _parse(self, raw: bytes) -> tuple[bytes, Json | None, Delta | None]:
        head, _, data = raw.partition(b"data:")
        if head and not head.endswith(b"\n"):
            return head, None, None
        try:
            event = from_json(data)
        except ValueError:
            return head, None, None
        try:
            delta = self._api.delta(event)
            if delta and delta is not EMPTY and not isinstance(delta.holder[delta.field], str):
                delta = None
        except (LookupError, TypeError, ValueError, AttributeError):
            delta = None
        return head, event, delta

    def _joins_run(self, head: bytes, delta: Delta) -> bool:
        run = self._run
        if run is None or run.lane != (head, delta.lane) or delta.opens:
            return False
        if (text := delta.holder[delta.field]) and delta.spoken:
            if self._is_delicate(text):
                return False
            self._untold.append(text)
        elif text:
            self._narrator.count_ahead(text)
        run.texts.append(text)
        return True

    def _start_run(self, head: bytes, event: Json, delta: Delta) -> Iterator[bytes]:
        text, lane = delta.holder[delta.field], (head, delta.lane)
        if not delta.spoken:
            self._narrator.count_ahead(text)
            self._run = Run(lane, head, event, delta, [text])
            return
        self._narrator.echo.clear()
        yield _encode(head, event)
        if self._narrator.echo == [text] and not self._is_delicate(text):
            self._run = Run(lane, head, event, delta, [])

    def _tell(self) -> None:
        if self._untold:
            self._narrator.run_ahead("".join(self._untold))
            self._untold.clear()

    def _end_run(self) -> Iterator[bytes]:
        self._tell()
        run, self._run = self._run, None
        if run and run.texts:
            run.delta.holder[run.delta.field] = "".join(run.texts)
            yield _encode(run.head, run.event)


def _has_usage_with_error(event: object) -> bool:
    return isinstance(event, dict) and bool(event.get("error") and event.get("usage"))


def _encode(head: bytes, event: Json) -> bytes:
    return b"%bdata: %b\n\n" % (head, to_json(event))
