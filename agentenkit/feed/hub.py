"""Drives a web process's followers from one subscription, and one query now and then for all of them."""

import asyncio
import logging
import math
import time
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import Context
from functools import partial
from itertools import islice
from typing import TypeVar
from weakref import WeakKeyDictionary

from asgiref.sync import sync_to_async
from django.db import Error

from agentenkit import bus, database, values
from agentenkit.feed.follower import Follower
from agentenkit.feed.updates import Custom, Gone, Update
from agentenkit.loop import per_process
from agentenkit.models import Thread

logger = logging.getLogger(__name__)

T = TypeVar("T")

READERS = 4
# A client that falls further behind loses the oldest hints, and repairs from the database.
MAX_WAITING = 500
CHECK_SECONDS = 2
GAP_SECONDS = 0.3
# Steps that follow each other closer than this are read and rendered together.
BURST_SECONDS = 0.25
SILENCE_SECONDS = 1.5
# While only text flows, access is checked this often.
ACCESS_SECONDS = 5
POLL_SECONDS = 0.3

readers = per_process(lambda: ThreadPoolExecutor(READERS, thread_name_prefix="agentenkit-reader"))


async def off_loop(work: Callable[[], T]) -> T:
    """Query on a few shared threads: not Django's single one, and holding no connection afterwards."""

    def run() -> T:
        try:
            return work()
        finally:
            database.release()

    # Not run_in_executor: only this carries Django's active language and script prefix to the thread.
    return await sync_to_async(run, thread_sensitive=False, executor=readers())()


class Mailbox:
    def __init__(self) -> None:
        self.items: deque[bus.Item] = deque(maxlen=MAX_WAITING)
        self.filled = asyncio.Event()

    def put(self, item: bus.Item) -> None:
        self.items.append(item)
        self.filled.set()

    async def take(self, seconds: float | None) -> list[bus.Item]:
        """All that waits; nothing if the time ran out."""
        if not self.items:
            timer = seconds is not None and asyncio.get_running_loop().call_later(seconds, self.filled.set)
            await self.filled.wait()
            if timer:
                timer.cancel()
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
            if followers := {box: each for box, each in self.followers.items() if not each.active}:
                with suppress(Error):
                    seqs = await off_loop(partial(_seqs, {each.thread_id for each in followers.values()}))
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


async def _hub() -> Hub:
    loop = asyncio.get_running_loop()
    hub = _hubs.get(loop) or _hubs.setdefault(loop, Hub())
    await hub.joined.wait()
    return hub


async def follow(follower: Follower, *, heartbeat: float | None = None) -> AsyncGenerator[list[Update]]:
    """Batches of updates until `Gone`, and an empty one after `heartbeat` seconds of nothing. Close it when done."""
    hub = await _hub()
    with hub.mailbox([follower.thread_id, f"access {follower.owner}", "access "]) as box:
        hub.followers[box] = follower
        items: list[bus.Item] = []
        pace = Pace(follower)
        said_at = time.monotonic()
        while True:
            updates = await pace.read_if_due()
            if updates and isinstance(updates[-1], Gone):
                yield updates
                return
            for item in items:
                if isinstance(item, bus.Piece):
                    updates += follower.hear(item)
                elif isinstance(item, bus.Live):
                    updates.append(Custom(item.name, values.loads(item.value)))
            if updates or (heartbeat and time.monotonic() - said_at >= heartbeat):
                yield updates
                said_at = time.monotonic()
            items = await box.take(pace.pause(heartbeat))
            pace.note(items)


class Pace:
    """When a follower next reads the database."""

    def __init__(self, follower: Follower) -> None:
        self.follower = follower
        self.read_at = self.heard_at = time.monotonic()
        # For what it has been told of, and to look for what it may have missed.
        self.news_at, self.repair_at = math.inf, 0.0

    def note(self, items: list[bus.Item]) -> None:
        now = time.monotonic()
        for item in items:
            self.heard_at = now
            if isinstance(item, bus.Recheck):
                self.follower.identified_at, self.news_at = -math.inf, now
                self.repair_at = self.repair_at if item.owner else now
            elif now - self.read_at > ACCESS_SECONDS:
                self.news_at = now
            elif not isinstance(item, bus.Live) and item.seq > self.follower.seq:
                can_wait = isinstance(item, bus.Notice) and not (item.listed or item.inbox)
                self.news_at = min(self.news_at, self.read_at + BURST_SECONDS if can_wait else now)

    def _repair_due_at(self) -> float:
        after_gap = self.read_at + GAP_SECONDS if self.follower.has_gap else math.inf
        after_silence = self.heard_at + SILENCE_SECONDS if self.follower.active else math.inf
        return min(self.repair_at, after_gap, after_silence)

    def pause(self, at_most: float | None) -> float | None:
        due_at = min(self.news_at, self._repair_due_at())
        return at_most if due_at == math.inf else max(due_at - time.monotonic(), 0)

    async def read_if_due(self) -> list[Update]:
        now = time.monotonic()
        repair = self._repair_due_at() <= now
        if not (repair or self.news_at <= now):
            return []
        self.news_at = self.repair_at = math.inf
        try:
            return await off_loop(partial(self.follower.catch_up, repair=repair))
        except Error as error:
            logger.warning("A follower waits for the database: %s", error)
            self.repair_at = time.monotonic() + SILENCE_SECONDS
            return []
        finally:
            self.read_at = self.heard_at = time.monotonic()


def poll(follower: Follower) -> Generator[list[Update]]:
    """As `follow`, for WSGI: a batch, perhaps empty, after each reading of the database."""
    while True:
        try:
            updates = follower.catch_up()
        finally:
            database.release()
        yield updates
        if updates and isinstance(updates[-1], Gone):
            return
        time.sleep(POLL_SECONDS)


async def watch(owner: str, *, inbox: bool = False) -> AsyncGenerator[list[bus.Item]]:
    """Batches of `Notice`s about an owner's thread list or, with `inbox`, anybody's waiting calls; and `Recheck`s.

    These are hints, with no repair. The first batch is empty, and says that listening has begun.
    """
    hub = await _hub()
    with hub.mailbox(["inbox" if inbox else f"list {owner}", f"access {owner}"]) as box:
        yield []
        while True:
            yield await box.take(None)
