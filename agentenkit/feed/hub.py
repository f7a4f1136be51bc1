"""Hands what a web process receives from the bus to its sockets and streams."""

import asyncio
import math
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from functools import partial
from itertools import islice
from typing import TypeVar
from weakref import WeakKeyDictionary

from asgiref.sync import sync_to_async
from django.db import Error

from agentenkit import bus, db
from agentenkit.db.routers import on_primary
from agentenkit.feed.follower import Follower
from agentenkit.models import Thread
from agentenkit.utils.background import TimedEvent, per_process

T = TypeVar("T")

READERS = 4
# A client that falls further behind loses the oldest hints, and repairs from the database.
MAX_WAITING = 500
CHECK_SECONDS = 2
# The request for the rest of an answer waits this long, so that it does not compete with showing the first word.
REQUEST_SECONDS = 0.012

readers = per_process(lambda: ThreadPoolExecutor(READERS, thread_name_prefix="agentenkit-reader"))


async def in_reader_thread(work: Callable[[], T]) -> T:
    """Run queries on a small pool of threads, and release the connection afterwards."""

    def run() -> T:
        try:
            with on_primary():
                return work()
        finally:
            db.close_connections()

    # Not run_in_executor: only this carries Django's active language and script prefix to the thread.
    return await sync_to_async(run, thread_sensitive=False, executor=readers())()


class Mailbox:
    def __init__(self) -> None:
        self.items: deque[bus.Item] = deque(maxlen=MAX_WAITING)
        self.filled = TimedEvent()

    def put(self, item: bus.Item) -> None:
        self.items.append(item)
        self.filled.set()

    async def take(self, seconds: float = math.inf) -> list[bus.Item]:
        """Wait up to `seconds` for items. It may return none before that."""
        if not self.items:
            # An earlier timer is kept: waking early now and then is cheaper than a new timer each tick.
            self.filled.set_within(seconds)
            await self.filled.wait()
        self.filled.clear()
        items = list(self.items)
        self.items.clear()
        return items


class Hub:
    """Mailboxes by topic. Besides the topics of the bus there is "access <owner>", for `Recheck`s."""

    def __init__(self) -> None:
        self.topics: defaultdict[str, set[Mailbox]] = defaultdict(set)
        self.followers: dict[Mailbox, Follower] = {}
        self.subscription = bus.Subscription(self.deliver)
        self.task = asyncio.create_task(self.poll_for_changes(), context=Context())

    @asynccontextmanager
    async def mailbox(self, topic: str, *owners: str) -> AsyncIterator[Mailbox]:
        """It receives what is sent to `topic`, and the `Recheck`s of `owners`."""
        box, topics = Mailbox(), {topic, *(f"access {owner}" for owner in owners)}
        for each in topics:
            self.topics[each].add(box)
        try:
            await self.subscription.add(topic)
            yield box
        finally:
            box.filled.cancel()
            self.followers.pop(box, None)
            for each in topics:
                self.topics[each].discard(box)
                if not self.topics[each]:
                    del self.topics[each]
                    self.subscription.topics.discard(each)

    def deliver(self, topic: str, items: list[bus.Item]) -> None:
        for item in items:
            key = item.thread if isinstance(item, bus.Piece) else topic
            for box in self.topics.get(f"access {item.owner}" if isinstance(item, bus.Recheck) else key, ()):
                box.put(item)
            if isinstance(item, bus.Piece) and topic == item.thread and topic in self.topics:
                self.subscription.loop.call_later(
                    REQUEST_SECONDS, self.request_text, item.step, item.offset + len(item.text)
                )

    def request_text(self, step: str, offset: int) -> None:
        bus.post(bus.TextRequest(step, offset, self.subscription.address))

    async def poll_for_changes(self) -> None:
        """One query for all followers, since the last hint about a thread may have been lost."""
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            if followers := self.followers.copy():
                with suppress(Error):
                    seqs = await in_reader_thread(partial(_seqs, {each.thread_id for each in followers.values()}))
                    for box, each in followers.items():
                        seq = seqs.get(each.thread_id, 0 if each.expected else each.seq + 1)
                        if seq > each.seq:
                            box.put(bus.Notice(each.thread_id, seq, ""))


def _seqs(thread_ids: Iterable[str]) -> dict[str, int]:
    found: dict[str, int] = {}
    ids = iter(thread_ids)
    while batch := list(islice(ids, 900)):
        found |= {str(pk): seq for pk, seq in Thread.objects.filter(pk__in=batch).values_list("pk", "seq")}
    return found


_hubs: WeakKeyDictionary[asyncio.AbstractEventLoop, Hub] = WeakKeyDictionary()


def get_hub() -> Hub:
    loop = asyncio.get_running_loop()
    return _hubs.get(loop) or _hubs.setdefault(loop, Hub())


async def watch(owner: str, *, inbox: bool = False, seconds: float = math.inf) -> AsyncGenerator[list[bus.Item]]:
    """Batches of `Notice`s about an owner's thread list or, with `inbox`, anybody's waiting calls; and `Recheck`s.

    Lost ones are not made up for. The first batch is empty, and means that the subscription is ready.
    An empty one also follows after `seconds` of nothing.
    """
    async with get_hub().mailbox(bus.INBOX if inbox else bus.list_topic(owner), owner) as box:
        yield []
        while True:
            yield await box.take(seconds)
