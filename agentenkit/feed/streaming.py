"""Drives a follower for as long as a socket or stream lasts."""

import logging
import math
import time
from collections.abc import AsyncGenerator, Callable, Generator
from functools import partial
from typing import Protocol

from django.db import Error

from agentenkit import bus, db
from agentenkit.db.routers import on_primary
from agentenkit.feed.follower import Follower
from agentenkit.feed.hub import get_hub, in_reader_thread
from agentenkit.feed.updates import Custom, Update
from agentenkit.utils import values

logger = logging.getLogger(__name__)

# How soon missing text is looked for.
GAP_SECONDS = 0.3
# Steps that follow each other closer than this are read and rendered together.
BURST_SECONDS = 0.25
# How long an active run may be silent before lost hints are suspected. It doubles each time that nothing was lost.
SILENCE_SECONDS, LONGEST_SILENCE_SECONDS = 1.5, 6
POLL_SECONDS = 0.3


class Renderer(Protocol):
    def queries(self, update: Update) -> bool:
        """Whether a `Delta` or `Custom` must be rendered off the event loop, as all other updates are."""

    def render(self, updates: list[Update]) -> str: ...


async def follow(follower: Follower, renderer: Renderer, *, heartbeat: float) -> AsyncGenerator[str]:
    """Each batch of updates until `Gone`, and an empty one after `heartbeat` seconds of nothing. Close it when done."""
    hub = get_hub()
    async with hub.mailbox(follower.thread_id, follower.owner, "") as box:
        hub.followers[box] = follower
        items: list[bus.Item] = []
        schedule = ReadSchedule(follower, hub.request_text)
        sent_at = time.monotonic()
        while True:
            if schedule.is_due():
                output = await in_reader_thread(partial(_read_and_render, schedule, items, renderer))
            elif not (updates := _updates_from(follower, items)):
                output = renderer.render([]) if time.monotonic() - sent_at >= heartbeat else None
            elif any(map(renderer.queries, updates)):
                output = await in_reader_thread(partial(renderer.render, updates))
            else:
                output = renderer.render(updates)
            if output is not None:
                yield output
                sent_at = time.monotonic()
            if follower.gone:
                return
            items = await box.take(schedule.seconds_to_wait(sent_at + heartbeat))
            schedule.update(items)


def poll(follower: Follower, renderer: Renderer) -> Generator[str]:
    """As `follow`, for WSGI: a batch, perhaps empty, after each read of the database."""
    while True:
        try:
            with on_primary():
                output = renderer.render(follower.catch_up())
        finally:
            db.close_connections()
        yield output
        if follower.gone:
            return
        time.sleep(POLL_SECONDS)


def _read_and_render(schedule: "ReadSchedule", items: list[bus.Item], renderer: Renderer) -> str | None:
    updates = schedule.read(items)
    return renderer.render(updates) if updates else None


def _updates_from(follower: Follower, items: list[bus.Item]) -> list[Update]:
    updates: list[Update] = []
    for item in items if follower.authorized else ():
        if isinstance(item, bus.Piece):
            updates += follower.add_piece(item)
        elif isinstance(item, bus.Live):
            updates.append(Custom(item.name, values.loads(item.value)))
    return updates


class ReadSchedule:
    """Decides when a follower next reads the database: for an announced change, or to repair after lost hints."""

    def __init__(self, follower: Follower, request_text: Callable[[str, int], None]) -> None:
        self.follower, self.request_text = follower, request_text
        self.last_read = self.last_hint = time.monotonic()
        self.read_at, self.repair_at = self.last_read + BURST_SECONDS, math.inf if follower.just_sent else 0.0
        self.silence = SILENCE_SECONDS

    def update(self, items: list[bus.Item]) -> None:
        now, follower = time.monotonic(), self.follower
        for item in items:
            self.last_hint = now
            if isinstance(item, bus.Recheck):
                follower.require_reauth()
                self.read_at, self.repair_at = now, self.repair_at if item.owner else now
            elif isinstance(item, bus.Notice | bus.Piece) and item.seq > max(follower.seq, 0):
                # A hint proves that the thread exists.
                follower.expected = False
                can_wait = isinstance(item, bus.Notice) and not (item.listed or item.inbox)
                self.read_at = min(self.read_at, self.last_read + BURST_SECONDS if can_wait else now)
        # Not while a repair is scheduled: the database is away then, and the repair will check access.
        if items and (follower.needs_reauth or not follower.authorized) and self.repair_at == math.inf:
            self.read_at = now

    def _repair_due_at(self) -> float:
        after_gap = self.last_read + GAP_SECONDS if self.follower.has_gap else math.inf
        after_silence = self.last_hint + self.silence if self.follower.active else math.inf
        return min(self.repair_at, after_gap, after_silence)

    def seconds_to_wait(self, until: float) -> float:
        return max(min(self.read_at, self._repair_due_at(), until) - time.monotonic(), 0)

    def is_due(self) -> bool:
        return min(self.read_at, self._repair_due_at()) <= time.monotonic()

    def read(self, items: list[bus.Item]) -> list[Update]:
        follower, repair = self.follower, self._repair_due_at() <= time.monotonic()
        first = follower.status is None
        self.read_at = self.repair_at = math.inf
        try:
            # A client that has just sent is waiting for the first word, and has little to repair.
            updates = follower.catch_up(repair=repair, min_run_age=SILENCE_SECONDS if first else 0)
        except Error as error:
            logger.warning("A follower waits for the database: %s", error)
            self.repair_at = time.monotonic() + SILENCE_SECONDS
            updates = []
        else:
            self.silence = min(self.silence * 2, LONGEST_SILENCE_SECONDS) if repair and not updates else SILENCE_SECONDS
        updates += _updates_from(follower, items)
        for draft in follower.drafts.values() if follower.authorized else ():
            # An earlier request may have been lost, or the first piece sent before this process subscribed.
            if repair or (first and not draft.length):
                self.request_text(draft.id, draft.length)
        self.last_read = self.last_hint = time.monotonic()
        return updates
