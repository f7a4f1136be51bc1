"""Keeps most events of a stream from the SDK, whose parsing costs many times more than reading them.

Consecutive deltas to one part go straight to the listener, and to the SDK later as one merged event. pydantic_ai
rewrites some text (thinking tags, leading whitespace, invisible characters). So merging starts only after the SDK has
reported one delta unchanged, and ends at any character that it might rewrite.
"""

import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

from agentenkit.compat.pydantic_ai import INVISIBLE_CHARACTERS
from agentenkit.llm.fast.deltas import EMPTY, FIND_DELTA, Delta
from agentenkit.llm.stream_events import UNKNOWN_SHAPE, Api, EventReader, Json, encode
from agentenkit.llm.stream_listener import StreamListener
from agentenkit.llm.types import Listener, TextKind


class BypassListener(StreamListener):
    """Takes text before the SDK has read it, and skips that text when the SDK reports it."""

    def __init__(self, listener: Listener) -> None:
        super().__init__(listener)
        # How many characters the listener has had that the SDK has not reported yet.
        self._text_ahead = self._arguments_ahead = 0
        # What the SDK has reported since `SDKBypass` last emptied this.
        self.reported: list[str] = []

    def on_text(self, part: int, kind: TextKind, text: str) -> None:
        known = min(self._text_ahead, len(text))
        self._text_ahead -= known
        if text := text[known:]:
            self.reported.append(text)
            super().on_text(part, kind, text)

    def on_arguments(self, text: str) -> None:
        known = min(self._arguments_ahead, len(text))
        self._arguments_ahead -= known
        super().on_arguments(text[known:])

    def on_early_text(self, text: str) -> None:
        """`text` continues the part that the SDK reported last."""
        self._text_ahead += len(text)
        self._send(text)

    def on_early_arguments(self, text: str) -> None:
        self._arguments_ahead += len(text)
        super().on_arguments(text)


@dataclass(slots=True)
class Merged:
    """Deltas that the SDK has not seen, and the event that will carry them."""

    part_key: Hashable
    head: bytes
    event: Json
    delta: Delta
    texts: list[str]


class SDKBypass(EventReader):
    """The caller must let the SDK finish with each event that `feed` yields before it takes the next."""

    def __init__(self, api: Api, listener: BypassListener, thinking_tags: Iterable[str]) -> None:
        super().__init__(api)
        self._listener = listener
        special = INVISIBLE_CHARACTERS + "".join(tag[:1] for tag in thinking_tags)
        self._may_be_rewritten = re.compile(f"[{re.escape(special)}]").search
        self._service_tier = None
        self._merged: Merged | None = None
        self._unsent: list[str] = []

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        for raw in self._split(chunk):
            head, event = self._parse(raw)
            delta = self._delta_in(event) if event else None
            if delta is EMPTY or (delta and self._merge(head, delta)):
                continue
            yield from self._end_merging()
            yield from self._start_merging(head, event, delta) if event and delta else self._for_sdk(raw, head, event)
        self._flush()
        self.can_wait = self._merged is not None

    def finish(self) -> Iterator[bytes]:
        yield from self._end_merging()
        yield from super().finish()

    def _delta_in(self, event: Json) -> Delta | None:
        try:
            if (tier := event.get("service_tier")) and tier != self._service_tier:
                # The SDK must see the event that names a new tier.
                self._service_tier = tier
                return None
            delta = FIND_DELTA[self.api](event)
            return delta if delta is EMPTY or (delta and isinstance(delta.holder[delta.field], str)) else None
        except UNKNOWN_SHAPE:
            return None

    def _merge(self, head: bytes, delta: Delta) -> bool:
        merged = self._merged
        if merged is None or merged.part_key != (head, delta.part_key) or delta.starts_part:
            return False
        if (text := delta.holder[delta.field]) and delta.shown:
            if self._may_be_rewritten(text):
                return False
            self._unsent.append(text)
        elif text:
            self._listener.on_early_arguments(text)
        merged.texts.append(text)
        return True

    def _start_merging(self, head: bytes, event: Json, delta: Delta) -> Iterator[bytes]:
        text, part_key = delta.holder[delta.field], (head, delta.part_key)
        if not delta.shown:
            self._listener.on_early_arguments(text)
            self._merged = Merged(part_key, head, event, delta, [text])
            return
        self._listener.reported.clear()
        yield encode(head, event)
        if self._listener.reported == [text] and not self._may_be_rewritten(text):
            self._merged = Merged(part_key, head, event, delta, [])

    def _flush(self) -> None:
        if self._unsent:
            self._listener.on_early_text("".join(self._unsent))
            self._unsent.clear()

    def _end_merging(self) -> Iterator[bytes]:
        self._flush()
        merged, self._merged = self._merged, None
        if merged and merged.texts:
            merged.delta.holder[merged.delta.field] = "".join(merged.texts)
            yield encode(merged.head, merged.event)
