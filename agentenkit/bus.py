"""Carries hints from every process to the web processes. Any of them may be lost: followers repair from the database.

Everything that a process has to say goes out in one channel-layer message per tick, to one group.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from contextvars import Context
from typing import Any, Literal, NamedTuple

from channels.layers import InMemoryChannelLayer, get_channel_layer

from agentenkit.db.site_id import site_id
from agentenkit.telemetry.outages import OutageLog
from agentenkit.utils.background import Alarm, event_loop, per_process

logger = logging.getLogger(__name__)

# In seconds, each for up to so many streams: few can afford a quick one.
TICKS = {0.04: 8, 0.09: 24, 0.18: math.inf}
# For what is not text, and in no hurry.
LAZY_SECONDS = 0.15
SEND_TIMEOUT = 2
REJOIN_SECONDS = 3


class Notice(NamedTuple):
    """A thread changed. `listed`: in a way that its owner's list shows. `inbox`: in what waits for an approver."""

    thread: str
    seq: int
    owner: str
    listed: bool = False
    inbox: bool = False


class Piece(NamedTuple):
    """Streamed text. `seq` is its step's, and `offset` counts the step's reasoning and then its answer."""

    thread: str
    step: str
    seq: int
    kind: Literal["text", "reasoning"]
    offset: int
    text: str


class Live(NamedTuple):
    """A custom event that is not stored. `value` is JSON."""

    thread: str
    name: str
    value: str


class Recheck(NamedTuple):
    """Someone logged out or was changed, so their connections must check their access.

    With no `owner`, something changed for the whole site, and every connection must read its status again.
    """

    owner: str


Item = Notice | Piece | Live | Recheck
KINDS: list[Any] = [Notice, Piece, Live, Recheck]

_local_listeners: set[Callable[[list[Item]], object]] = set()


async def _group() -> str:
    if not site_id.cache_info().currsize:
        await asyncio.to_thread(site_id)
    return f"agentenkit.{site_id()}"


def shared_layer() -> Any:
    """The channel layer, if it reaches other processes."""
    layer = get_channel_layer()
    return None if isinstance(layer, InMemoryChannelLayer) else layer


class Publisher:
    """Lives on the event loop."""

    def __init__(self) -> None:
        self.waiting: dict[object, Item] = {}
        self.sources: set[Callable[[], list[Piece]]] = set()
        self.due = Alarm()
        self.task: asyncio.Task[None] | None = None
        self.outage = OutageLog(logger, "The channel layer is away, so pages follow from the database")
        # Models that are streaming, counted by the engine.
        self.streams: set[object] = set()

    def add(self, item: Item, now: bool) -> None:
        key: object = item.thread if isinstance(item, Notice) else object()
        if isinstance(item, Notice) and isinstance(earlier := self.waiting.get(key), Notice):
            seq = max(item.seq, earlier.seq)
            item = Notice(item.thread, seq, item.owner, item.listed or earlier.listed, item.inbox or earlier.inbox)
        self.waiting[key] = item
        self._send_within(0 if now else LAZY_SECONDS)

    def add_source(self, source: Callable[[], list[Piece]], now: bool) -> None:
        """Ask it for its text when the next message goes out."""
        self.sources.add(source)
        self._send_within(0 if now else until_tick())

    def _send_within(self, seconds: float) -> None:
        if seconds:
            self.due.set_within(seconds)
        else:
            self.due.set()
        if self.task is None:
            self.task = asyncio.create_task(self.drain())

    async def drain(self) -> None:
        while self.waiting or self.sources:
            await self.due.wait()
            self.due.cancel()
            self.due.clear()
            items = [*(piece for source in self.sources for piece in source()), *self.waiting.values()]
            self.waiting, self.sources = {}, set()
            with self.outage:
                await self.send(items)
        self.task = None

    async def send(self, items: list[Item]) -> None:
        if layer := shared_layer():
            packed = [[KINDS.index(type(item)), *item] for item in items]
            async with asyncio.timeout(SEND_TIMEOUT):
                await layer.group_send(await _group(), {"type": "agentenkit.items", "items": packed})
        else:
            for listener in list(_local_listeners):
                listener(items)


publisher = per_process(Publisher)


def until_tick() -> float:
    """Ticks fall on a grid, so that what reads the models' streams can do so just before each."""
    tick = next(tick for tick, most in TICKS.items() if len(publisher().streams) <= most)
    return tick - time.monotonic() % tick


def post(item: Item, *, now: bool = True) -> None:
    """Publish from any thread, without blocking: at once, or with whatever follows soon."""
    event_loop().call_soon_threadsafe(publisher().add, item, now, context=Context())


async def listen(hear: Callable[[list[Item]], None], joined: Callable[[], None]) -> None:
    """Call `hear`, on the caller's loop, with everything published from `joined` until cancelled."""
    if layer := shared_layer():
        while True:
            try:
                await _listen_on(layer, hear, joined)
            except* Exception as errors:
                logger.warning("The channel layer is away: %r", errors.exceptions[0])
            joined()
            await asyncio.sleep(1)

    loop = asyncio.get_running_loop()

    def relay(items: list[Item]) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(hear, items)

    _local_listeners.add(relay)
    try:
        joined()
        await asyncio.Future()
    finally:
        _local_listeners.discard(relay)


async def _listen_on(layer: Any, hear: Callable[[list[Item]], None], joined: Callable[[], None]) -> None:
    channel = await layer.new_channel()

    async def stay_joined() -> None:
        # A Redis that was flushed or restarted has forgotten the group.
        while True:
            await layer.group_add(await _group(), channel)
            joined()
            await asyncio.sleep(REJOIN_SECONDS)

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(stay_joined())
        while True:
            message = await layer.receive(channel)
            hear([KINDS[kind](*fields) for kind, *fields in message["items"]])
