"""Collects what a process publishes, and sends it in batches."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterable
from contextvars import Context
from typing import Protocol

from agentenkit.bus import transport
from agentenkit.bus.items import ALL_WORKERS, Item, Notice, Piece, TextRequest, topics_of
from agentenkit.telemetry.outages import OutageLog
from agentenkit.utils.background import TimedEvent, event_loop, per_process

logger = logging.getLogger(__name__)

# Seconds between sends of text, each for up to so many streams in the process. Longer ticks cost less CPU.
TICKS = {0.04: 8, 0.09: 24, 0.18: math.inf}
# How long a hint that is not urgent waits for others.
DELAY_SECONDS = 0.15


class TextSource(Protocol):
    def add_receiver(self, request: TextRequest) -> None: ...

    def take_unsent(self) -> Iterable[tuple[str, Piece]]:
        """Each with its topic."""


class Publisher:
    """Used only on the background event loop, except for `streams`."""

    def __init__(self) -> None:
        self.waiting: dict[object, Item] = {}
        # The model calls in progress, and those of them that have text to send.
        self.streams: set[TextSource] = set()
        self.sources: set[TextSource] = set()
        self.requests: transport.Subscription | None = None
        self.due = TimedEvent()
        self.task: asyncio.Task[None] | None = None
        self.outage = OutageLog(logger, transport.OUTAGE)

    def add(self, item: Item, now: bool) -> None:
        key: object = item.thread if isinstance(item, Notice) else object()
        if isinstance(item, Notice) and isinstance(earlier := self.waiting.get(key), Notice):
            seq = max(item.seq, earlier.seq)
            item = Notice(item.thread, seq, item.owner, item.listed or earlier.listed, item.inbox or earlier.inbox)
        self.waiting[key] = item
        self._send_within(0 if now else DELAY_SECONDS)

    def add_source(self, source: TextSource, now: bool) -> None:
        """Send its new text now, or at the next tick."""
        self.sources.add(source)
        self._send_within(0 if now else until_tick())

    def _send_within(self, seconds: float) -> None:
        if seconds:
            self.due.set_within(seconds)
        else:
            self.due.set()
        if self.task is None:
            self.task = asyncio.create_task(self._drain())

    async def _drain(self) -> None:
        while self.waiting or self.sources:
            await self.due.wait()
            if self.sources and not self.requests:
                self.requests = transport.Subscription(self._receive_requests)
                await self.requests.add(ALL_WORKERS)
            self.due.cancel()
            self.due.clear()
            batches: defaultdict[str, list[Item]] = defaultdict(list)
            for source in self.sources:
                for topic, piece in source.take_unsent():
                    batches[topic].append(piece)
            for item in self.waiting.values():
                for topic in topics_of(item):
                    batches[topic].append(item)
            self.waiting, self.sources = {}, set()
            if batches:
                with self.outage:
                    await transport.send(batches)
        self.task = None

    def _receive_requests(self, topic: str, items: list[Item]) -> None:
        for request in (item for item in items if isinstance(item, TextRequest)):
            for stream in self.streams.copy():
                stream.add_receiver(request)


publisher = per_process(Publisher)


def until_tick() -> float:
    """Ticks are at fixed times, so that the models' streams can be read just before each."""
    tick = next(tick for tick, most in TICKS.items() if len(publisher().streams) <= most)
    return tick - time.monotonic() % tick


def post(item: Item, *, now: bool = True) -> None:
    """Publish from any thread, without blocking: at once, or within `DELAY_SECONDS`."""
    event_loop().call_soon_threadsafe(publisher().add, item, now, context=Context())
