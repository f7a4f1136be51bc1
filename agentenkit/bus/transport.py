"""Sends to topics and subscribes to them: over the channel layer or, if there is none, within the process."""

import asyncio
import hashlib
import logging
import time
import uuid
from collections.abc import Callable
from contextvars import Context
from typing import Any, get_args

from agentenkit.bus.items import EVERYONE, Item
from agentenkit.db.site_id import site_id
from agentenkit.telemetry.outages import OutageLog

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 2
PING_SECONDS = 2
BROADCAST_AFTER_SECONDS = 0.05
OUTAGE = "The channel layer is away, so pages follow from the database"
KINDS = get_args(Item)

_local_subscriptions: set["Subscription"] = set()


def shared_layer() -> Any:
    """The channel layer, if it reaches other processes."""
    from channels.layers import InMemoryChannelLayer, get_channel_layer

    layer = get_channel_layer()
    return None if isinstance(layer, InMemoryChannelLayer) else layer


async def _group(topic: str) -> str:
    if not site_id.cache_info().currsize:
        await asyncio.to_thread(site_id)
    # Hashed, since a user's key may have characters that a group's name may not.
    return f"agentenkit.{site_id()}.{hashlib.sha256(topic.encode()).hexdigest()[:32]}"


async def send(batches: dict[str, list[Item]]) -> None:
    """One message for each topic. A process that is too busy for that sends the rest to everyone, in one message."""
    if layer := shared_layer():
        packed = [(topic, [[KINDS.index(type(item)), *item] for item in items]) for topic, items in batches.items()]
        deadline = time.monotonic() + BROADCAST_AFTER_SECONDS
        async with asyncio.timeout(TIMEOUT_SECONDS):
            while packed:
                topic, count = (packed[0][0], 1) if time.monotonic() < deadline else (EVERYONE, len(packed))
                await layer.group_send(await _group(topic), {"type": "agentenkit", "batches": packed[:count]})
                del packed[:count]
        return
    for each in list(_local_subscriptions):
        for topic, items in batches.items():
            if topic in each.topics and not each.loop.is_closed():
                each.loop.call_soon_threadsafe(each.receive, topic, items)


class Subscription:
    """Calls `receive(topic, items)` on the loop that created it. After a broadcast, the topic may be another's."""

    def __init__(self, receive: Callable[[str, list[Item]], None]) -> None:
        from channels import DEFAULT_CHANNEL_LAYER
        from channels.layers import channel_layers

        self.receive, self.loop = receive, asyncio.get_running_loop()
        # A topic that reaches only this subscription.
        self.address = uuid.uuid4().hex
        # To unsubscribe, remove a topic from this set.
        self.topics = {self.address, EVERYONE}
        self._joined: set[str] = set()
        # An instance of its own: RedisChannelLayer lets only one event loop receive, which may be the host's.
        self._layer = shared_layer() and channel_layers.make_backend(DEFAULT_CHANNEL_LAYER)
        self._channel, self._ping_returned = "", True
        self._lock, self._outage = asyncio.Lock(), OutageLog(logger, OUTAGE)
        self._tasks = [asyncio.create_task(self._maintain(), context=Context())]
        if not self._layer:
            _local_subscriptions.add(self)
            self._tasks[0].add_done_callback(lambda _task: _local_subscriptions.discard(self))

    async def add(self, topic: str) -> None:
        """Returns once subscribed, or at once during an outage, after which `_maintain` subscribes."""
        self.topics.add(topic)
        if self._layer and not self._outage.failing and topic not in self._joined:
            with self._outage:
                await self._update_groups()

    async def _update_groups(self) -> None:
        async with asyncio.timeout(TIMEOUT_SECONDS), self._lock:
            if not self._channel:
                self._channel = await self._layer.new_channel()
                self._tasks.append(asyncio.create_task(self._listen(), context=Context()))
            for topic in self.topics - self._joined:
                await self._layer.group_add(await _group(topic), self._channel)
                self._joined.add(topic)

    async def _maintain(self) -> None:
        while True:
            await asyncio.sleep(PING_SECONDS)
            if self._layer:
                with self._outage:
                    await self._leave_unused_groups()
                    await self._ping()

    async def _leave_unused_groups(self) -> None:
        async with asyncio.timeout(TIMEOUT_SECONDS), self._lock:
            for topic in self._joined - self.topics:
                if topic not in self.topics:
                    self._joined.remove(topic)
                    await self._layer.group_discard(await _group(topic), self._channel)

    async def _ping(self) -> None:
        """A Redis that was flushed or restarted has forgotten the groups, which a lost ping reveals."""
        if not self._ping_returned:
            self._joined.clear()
        self._ping_returned = True
        await self._update_groups()
        self._ping_returned = False
        await send({self.address: []})

    async def _listen(self) -> None:
        outage = OutageLog(logger, OUTAGE)
        while True:
            with outage:
                message = await self._layer.receive(self._channel)
                for topic, items in message["batches"]:
                    self._ping_returned |= topic == self.address and not items
                    self.receive(topic, [KINDS[kind](*fields) for kind, *fields in items])
            if outage.failing:
                await asyncio.sleep(1)
