"""A web process's one subscription, handed out by topic, and one query now and then for all of its followers."""

import asyncio
import math
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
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
from agentenkit.utils.background import Alarm, per_process

T = TypeVar("T")

READERS = 4
# A client that falls further behind loses the oldest hints, and repairs from the database.
MAX_WAITING = 500
CHECK_SECONDS = 2

readers = per_process(lambda: ThreadPoolExecutor(READERS, thread_name_prefix="agentenkit-reader"))


async def in_reader_thread(work: Callable[[], T]) -> T:
    """Query on a few shared threads: not Django's single one, and holding no connection afterwards."""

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
        self.filled = Alarm()

    def put(self, item: bus.Item) -> None:
        self.items.append(item)
        self.filled.set()

    async def take(self, seconds: float = math.inf) -> list[bus.Item]:
        """All that waits, or nothing after `seconds` at most."""
        if not self.items:
            # An earlier alarm stays, since waking for nothing now and then is cheaper than a new timer each tick.
            self.filled.set_within(seconds)
            await self.filled.wait()
        self.filled.clear()
        items = list(self.items)
        self.items.clear()
        return items


class Hub:
    """Mailboxes by topic: a thread's id, "list <owner>", "access <owner>" or "inbox"."""

    def __init__(self) -> None:
        self.topics: defaultdict[str, set[Mailbox]] = defaultdict(set)
        self.followers: dict[Mailbox, Follower] = {}
        self.joined = asyncio.Event()
        work = [bus.listen(self.hear, self.joined.set), self.check()]
        self.tasks = [asyncio.create_task(each, context=Context()) for each in work]

    @contextmanager
    def mailbox(self, topics: list[str]) -> Iterator[Mailbox]:
        box = Mailbox()
        for topic in topics:
            self.topics[topic].add(box)
        try:
            yield box
        finally:
            box.filled.cancel()
            self.followers.pop(box, None)
            for topic in topics:
                self.topics[topic].discard(box)
                if not self.topics[topic]:
                    del self.topics[topic]

    def hear(self, items: list[bus.Item]) -> None:
        for item in items:
            topics = [f"access {item.owner}" if isinstance(item, bus.Recheck) else item.thread]
            if isinstance(item, bus.Notice):
                topics += [f"list {item.owner}"] * item.listed + ["inbox"] * item.inbox
            for topic in topics:
                for box in self.topics.get(topic, ()):
                    box.put(item)

    async def check(self) -> None:
        """The last hint about a thread may have been lost."""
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


async def joined_hub() -> Hub:
    loop = asyncio.get_running_loop()
    hub = _hubs.get(loop) or _hubs.setdefault(loop, Hub())
    await hub.joined.wait()
    return hub


async def watch(owner: str, *, inbox: bool = False) -> AsyncGenerator[list[bus.Item]]:
    """Batches of `Notice`s about an owner's thread list or, with `inbox`, anybody's waiting calls; and `Recheck`s.

    These are hints, with no repair. The first batch is empty, and says that listening has begun.
    """
    hub = await joined_hub()
    with hub.mailbox(["inbox" if inbox else f"list {owner}", f"access {owner}"]) as box:
        yield []
        while True:
            yield await box.take()
