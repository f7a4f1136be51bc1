"""Counts what one model call produces, and stops it at the limit."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from agentenkit.conf import config
from agentenkit.llm.types import Listener, PieceKind, Reply, TextKind, Usage
from agentenkit.parts import Call, Reasoning, Text, reasoning_of, text_of


class ReplyTooLong(Exception):
    """Raised into the model by its listener, since a model need not await anything between two pieces."""


class Meter:
    """Tells the caller what a failed or stopped call used. Only the event loop writes to it."""

    def __init__(self) -> None:
        # Whether the provider took the request, and so may charge for it.
        self.accepted = False
        # What the provider has reported so far.
        self.usage: Usage | None = None
        self.cut_off = False
        self._limit = self._chars_left = config().max_reply_chars
        self._pieces: dict[PieceKind, list[str]] = {"text": [], "reasoning": [], "arguments": []}

    @property
    def output(self) -> str:
        return "".join(map("".join, self._pieces.values()))

    @asynccontextmanager
    async def listening(self, listener: Callable[[TextKind, str], None]) -> AsyncIterator[Listener]:
        """Yields the listener for the model. At the limit the block is cancelled, and ends without an error."""

        def on_piece(kind: PieceKind, piece: str) -> None:
            kept = piece[: self._chars_left]
            self._chars_left -= len(kept)
            self._pieces[kind].append(kept)
            if kind != "arguments":
                listener(kind, kept)
            if len(kept) < len(piece):
                if not self.cut_off:
                    self.cut_off = True
                    stop.reschedule(0)
                raise ReplyTooLong

        try:
            async with asyncio.timeout(None) as stop:
                yield on_piece
        except Exception:
            # The model or its SDK may have wrapped our error in one of its own.
            if not self.cut_off:
                raise

    def bounded(self, reply: Reply | None) -> Reply:
        """A reply that is cut off keeps no tool calls, since the model had not finished them."""
        if reply is None or self.cut_off:
            parts = self._cut("".join(self._pieces["reasoning"]), "".join(self._pieces["text"]))
            return Reply(parts, reply.usage if reply else None, truncated=True)
        if sum(len(part.arguments if isinstance(part, Call) else part.text) for part in reply.parts) > self._limit:
            return Reply(self._cut(reasoning_of(reply.parts), text_of(reply.parts)), reply.usage, truncated=True)
        return reply

    def _cut(self, reasoning: str, text: str) -> list[Text | Reasoning | Call]:
        text = text[: self._limit]
        parts: list[Text | Reasoning] = [Reasoning(reasoning[: self._limit - len(text)]), Text(text)]
        return [part for part in parts if part.text]
