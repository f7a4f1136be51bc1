"""Limits the PostgreSQL connections of tools and of background work, so that people's runs always get one."""

import logging
import math
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import psycopg
from django.db import DEFAULT_DB_ALIAS, Error, connections

from agentenkit.compat.django import wrap_connect_and_close
from agentenkit.compat.psycopg_pool import detach
from agentenkit.conf import config
from agentenkit.utils.background import per_process
from agentenkit.utils.shares import SHARE, Groups, Shares

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.25
# A thread that keeps its connection for longer is probably waiting, as in a slow hook, and not using the CPU.
SERIAL_SECONDS = 0.2


def default_pool() -> Any:
    """The default database's psycopg pool, or None."""
    return getattr(connections[DEFAULT_DB_ALIAS], "pool", None)


@dataclass(eq=False)
class Borrower:
    """A Python thread whose connection counts against a limit."""

    groups: Groups
    # After this time, not counting waits for a connection, its connection may be closed to make room.
    expires: float = math.inf
    # Those with the same key connect one at a time, unless one keeps its connection for long.
    serial_key: object = None
    admitted_at: float = 0
    was_disconnected: bool = False
    waited: float = 0
    waiting_since: float | None = None
    database: Any = None
    # Held while its connection is being closed, by itself or by another thread.
    closing: threading.Lock = field(default_factory=threading.Lock)
    turn: threading.Event = field(default_factory=threading.Event)

    @property
    def deadline(self) -> float:
        since = self.waiting_since
        return self.expires + self.waited + (time.monotonic() - since if since else 0)


class ConnectionLimit:
    def __init__(self, size: Callable[[], int]) -> None:
        self.size = size
        self.holders: set[Borrower] = set()
        self._waiting: list[Borrower] = []
        self._shares = Shares()
        self._lock = threading.Lock()

    @contextmanager
    def applied(self, borrower: Borrower) -> Iterator[None]:
        """Inside, this thread waits for its turn before it connects. Its connection is closed at the end."""
        database = borrower.database = connections[DEFAULT_DB_ALIAS]
        if database.vendor != "postgresql" or database.in_atomic_block:
            yield
            return
        database.close()
        with wrap_connect_and_close(database, lambda: self._connecting(borrower), lambda: self._closing(borrower)):
            try:
                yield
            finally:
                with suppress(Error):
                    database.close()

    @contextmanager
    def _connecting(self, borrower: Borrower) -> Iterator[None]:
        if borrower not in self.holders:
            self._wait_for_turn(borrower)
        try:
            yield
        finally:
            if borrower.database.connection is None:
                self._release(borrower)

    @contextmanager
    def _closing(self, borrower: Borrower) -> Iterator[None]:
        with borrower.closing:
            try:
                yield
            finally:
                self._release(borrower)

    def _wait_for_turn(self, borrower: Borrower) -> None:
        borrower.turn.clear()
        borrower.waiting_since = began = time.monotonic()
        with self._lock:
            self._waiting.append(borrower)
            self._admit()
        while not borrower.turn.is_set():
            self._make_room()
            borrower.turn.wait(POLL_SECONDS)
        borrower.waited += time.monotonic() - began
        borrower.waiting_since = None

    def _release(self, borrower: Borrower) -> None:
        with self._lock:
            if borrower in self.holders:
                self.holders.remove(borrower)
                self._shares.add(borrower.groups, -1)
                self._admit()

    def _admit(self) -> None:
        """Of those who have room, admit first whoever holds least, and then whoever came first."""
        shares = self._shares
        while allowed := self._with_room():
            first = min(allowed, key=lambda each: [shares.by_group[group] for group in each.groups])
            self._waiting.remove(first)
            self.holders.add(first)
            shares.add(first.groups, 1)
            first.admitted_at = time.monotonic()
            first.turn.set()

    def _with_room(self) -> list[Borrower]:
        free, recently = self.size() - self._shares.total, time.monotonic() - SERIAL_SECONDS
        taken = {each.serial_key for each in self.holders if each.admitted_at > recently} - {None}
        return [each for each in self._waiting if each.serial_key not in taken and self._shares.room(free, each.groups)]

    def _make_room(self) -> None:
        """Called again and again by a thread that waits."""
        with self._lock:
            self._admit()


class ToolConnections(ConnectionLimit):
    """The pool may grow by one for each connection that a tool has, so its own `max_size` is left to the engine."""

    def __init__(self) -> None:
        super().__init__(lambda: config().tool_connections)
        self._pools: dict[Borrower, Any] = {}

    def _wait_for_turn(self, borrower: Borrower) -> None:
        super()._wait_for_turn(borrower)
        with self._lock:
            if pool := borrower.database.pool:
                self._pools[borrower] = pool
                pool.resize(pool.min_size, pool.max_size + 1)

    def _release(self, borrower: Borrower) -> None:
        with self._lock:
            if pool := self._pools.pop(borrower, None):
                pool.resize(pool.min_size, pool.max_size - 1)
        super()._release(borrower)

    def _make_room(self) -> None:
        """Disconnect the tool that is furthest past its timeout. The others may still finish with a result."""
        oldest = min(self.holders.copy(), key=lambda each: each.deadline, default=None)
        if oldest and oldest.deadline < time.monotonic() and oldest.closing.acquire(blocking=False):
            try:
                if oldest in self.holders and oldest.database.connection:
                    logger.warning(
                        "A tool is past its timeout and others need its database connection, so it is closed."
                    )
                    oldest.was_disconnected = True
                    _disconnect(oldest.database.connection)
                    # Otherwise the pool would open a connection for each such tool when it returns, beyond any limit.
                    detach(oldest.database.connection)
                    self._release(oldest)
            finally:
                oldest.closing.release()


def _disconnect(driver: psycopg.Connection[Any]) -> None:
    """End a connection that another thread may be using. Closing it would free memory under that thread."""
    with suppress(psycopg.Error, OSError), socket.socket(fileno=os.dup(driver.fileno())) as duplicate:
        # The server notices a closed socket only between queries.
        with suppress(psycopg.Error):
            driver.cancel_safe(timeout=1)
        duplicate.shutdown(socket.SHUT_RDWR)


def _background_size() -> int:
    """Without a pool there is nothing to use up."""
    pool = connections.settings[DEFAULT_DB_ALIAS]["OPTIONS"].get("pool")
    if not pool:
        return config().worker_threads
    options = {} if pool is True else pool
    # 4 is psycopg's default.
    return max(int((options.get("max_size") or options.get("min_size", 4)) * SHARE), 1)


tool_connections = per_process(ToolConnections)
# For the engine's threads of background runs and subagents.
background_connections = per_process(lambda: ConnectionLimit(_background_size))
