"""A lock across processes. It is a row with a lease, so it works on SQLite and through PgBouncer."""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from django.apps import apps
from django.db import Error, connection

from agentenkit import db
from agentenkit.conf import config
from agentenkit.db.clock import database_time
from agentenkit.db.sqlite import giving_way
from agentenkit.telemetry.outages import OutageLog
from agentenkit.utils.background import start_thread

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.05


class LockLost(Exception):
    """The lock's lease lapsed, and another process took it."""


def _locks() -> Any:
    # An app may import this module before the models are loaded.
    return apps.get_model("agentenkit", "Lock").objects


@dataclass(frozen=True)
class HeldLock:
    name: str
    holder: uuid.UUID = field(default_factory=uuid.uuid4)

    def check(self) -> None:
        """Raises `LockLost`. In a transaction, nobody can take the lock between this and the commit."""
        if not _locks().filter(name=self.name, holder=self.holder).update(until=database_time(config().lease_seconds)):
            raise LockLost(self.name)


def _acquire(lock: HeldLock) -> bool:
    named = _locks().filter(name=lock.name)
    # Reading first spares SQLite a write by each process that has to wait.
    if named.filter(until__gt=database_time()).exists():
        return False
    values = {"holder": lock.holder, "until": database_time(config().lease_seconds)}
    _locks().bulk_create([_locks().model(name=lock.name, **values)], ignore_conflicts=True)
    return bool((named.filter(until__lte=database_time()) | named.filter(holder=lock.holder)).update(**values))


def _renew(lock: HeldLock, released: threading.Event) -> None:
    outage = OutageLog(logger, f"The lock {lock.name} cannot be renewed")
    while not released.wait(config().lease_seconds / 3):
        with outage, suppress(LockLost), db.own_connection(), giving_way():
            lock.check()


@contextmanager
def exclusive(name: str, *, wait: bool = False) -> Iterator[HeldLock | None]:
    """Gives None if another process or thread has the lock. After a crash it is free within `LEASE_SECONDS`."""
    lock = HeldLock(name)
    while not _acquire(lock):
        if not wait:
            yield None
            return
        time.sleep(POLL_SECONDS)
    released = threading.Event()
    # Another connection cannot see the row of an open transaction, and nobody can take that row either.
    if not connection.in_atomic_block:
        start_thread("lock", lambda: _renew(lock, released))
    try:
        yield lock
    finally:
        released.set()
        # If the database is away, the lease lapses.
        with suppress(Error):
            _locks().filter(name=name, holder=lock.holder).delete()
