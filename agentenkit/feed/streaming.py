"""Drives a follower for as long as a socket or stream lasts."""

import logging
import math
import time
from collections.abc import AsyncGenerator, Generator
from functools import partial
from typing import Protocol

from django.db import Error

from agentenkit import bus, db
from agentenkit.db.routers import on_primary
from agentenkit.feed.follower import Follower
from agentenkit.feed.hub import in_reader_thread, joined_hub
from agentenkit.feed.updates import Custom, Update
from agentenkit.utils import values

logger = logging.getLogger(__name__)

GAP_SECONDS = 0.3
# Steps that follow each other closer than this are read and rendered together.
BURST_SECONDS = 0.25
# A working run may be silent, or its words may be getting lost. Each look that finds nothing doubles the wait.
SILENCE_SECONDS, LONGEST_SILENCE_SECONDS = 1.5, 6
POLL_SECONDS = 0.3


class Renderer(Protocol):
    def queries(self, update: Update) -> bool:
        """Whether a `Delta` or `Custom` must be rendered off the event loop, as all other updates are."""

    def render(self, updates: list[Update]) -> str: ...


async def follow(follower: Follower, renderer: Renderer, *, heartbeat: float) -> AsyncGenerator[str]:
    """Each batch of updates until `Gone`, and an empty one after `heartbeat` seconds of nothing. Close it when done."""
    hub = await joined_hub()
    with hub.mailbox([follower.thread_id, f"access {follower.owner}", "access "]) as box:
        hub.followers[box] = follower
        items: list[bus.Item] = []
        pace = Pace(follower)
        said_at = time.monotonic()
        while True:
            if pace.is_due():
                said = await in_reader_thread(partial(_read_and_render, pace, items, renderer))
            elif not (updates := _heard(follower, items)):
                said = renderer.render([]) if time.monotonic() - said_at >= heartbeat else None
            elif any(map(renderer.queries, updates)):
                said = await in_reader_thread(partial(renderer.render, updates))
            else:
                said = renderer.render(updates)
            if said is not None:
                yield said
                said_at = time.monotonic()
            if follower.gone:
                return
            items = await box.take(pace.pause(said_at + heartbeat))
            pace.note(items)


def poll(follower: Follower, renderer: Renderer) -> Generator[str]:
    """As `follow`, for WSGI: a batch, perhaps empty, after each reading of the database."""
    while True:
        try:
            with on_primary():
                said = renderer.render(follower.catch_up())
        finally:
            db.close_connections()
        yield said
        if follower.gone:
            return
        time.sleep(POLL_SECONDS)


def _read_and_render(pace: "Pace", items: list[bus.Item], renderer: Renderer) -> str | None:
    updates = pace.read() + _heard(pace.follower, items)
    return renderer.render(updates) if updates else None


def _heard(follower: Follower, items: list[bus.Item]) -> list[Update]:
    updates: list[Update] = []
    for item in items if follower.admitted else ():
        if isinstance(item, bus.Piece):
            updates += follower.hear(item)
        elif isinstance(item, bus.Live):
            updates.append(Custom(item.name, values.loads(item.value)))
    return updates


class Pace:
    """When a follower next reads the database."""

    def __init__(self, follower: Follower) -> None:
        self.follower = follower
        self.read_at = self.heard_at = time.monotonic()
        # For what it has been told of, and to look for what it may have missed.
        self.news_at, self.repair_at = math.inf, 0.0
        self.silence = SILENCE_SECONDS

    def note(self, items: list[bus.Item]) -> None:
        now, follower = time.monotonic(), self.follower
        for item in items:
            self.heard_at = now
            if isinstance(item, bus.Recheck):
                follower.require_reauth()
                self.news_at, self.repair_at = now, self.repair_at if item.owner else now
            elif not isinstance(item, bus.Live) and item.seq > max(follower.seq, 0):
                # Only a thread that exists is spoken of.
                follower.expected = False
                can_wait = isinstance(item, bus.Notice) and not (item.listed or item.inbox)
                self.news_at = min(self.news_at, self.read_at + BURST_SECONDS if can_wait else now)
        # While the database is away, the repair that is set asks again.
        if items and (follower.needs_reauth or not follower.admitted) and self.repair_at == math.inf:
            self.news_at = now

    def _repair_due_at(self) -> float:
        after_gap = self.read_at + GAP_SECONDS if self.follower.has_gap else math.inf
        after_silence = self.heard_at + self.silence if self.follower.active else math.inf
        return min(self.repair_at, after_gap, after_silence)

    def pause(self, until: float) -> float:
        return max(min(self.news_at, self._repair_due_at(), until) - time.monotonic(), 0)

    def is_due(self) -> bool:
        return min(self.news_at, self._repair_due_at()) <= time.monotonic()

    def read(self) -> list[Update]:
        repair = self._repair_due_at() <= time.monotonic()
        self.news_at = self.repair_at = math.inf
        try:
            updates = self.follower.catch_up(repair=repair)
        except Error as error:
            logger.warning("A follower waits for the database: %s", error)
            self.repair_at = time.monotonic() + SILENCE_SECONDS
            updates = []
        else:
            self.silence = min(self.silence * 2, LONGEST_SILENCE_SECONDS) if repair and not updates else SILENCE_SECONDS
        self.read_at = self.heard_at = time.monotonic()
        return updates
