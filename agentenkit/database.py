"""Living with a database that is sometimes busy or away."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from django.db import Error, InterfaceError, OperationalError, connection, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.transaction import TransactionManagementError
from psycopg.pq import TransactionStatus

logger = logging.getLogger(__name__)

T = TypeVar("T")

PATIENCE_SECONDS = 600
# PostgreSQL ended a transaction that stood still. Django calls that an InternalError.
IDLE_TIMEOUT = "25P03"


def is_transient(error: BaseException) -> bool:
    """Whether the same work may succeed later: a lost connection, a deadlock, a lock that was not had in time."""
    if connection.vendor == "sqlite":
        return isinstance(error, OperationalError) and "locked" in str(error)
    stood_still = getattr(error.__cause__, "sqlstate", None) == IDLE_TIMEOUT
    return stood_still or isinstance(error, OperationalError | InterfaceError)


def release() -> None:
    """Give up this thread's connections, before a wait or after an error."""
    for each in connections.all(initialized_only=True):
        if not each.in_atomic_block:
            with suppress(Error):
                each.close()


def unpooled_connection() -> BaseDatabaseWrapper:
    """The pool may be exhausted, or slow to refill after an outage."""
    shared = connections["default"]
    options = {name: value for name, value in shared.settings_dict["OPTIONS"].items() if name != "pool"}
    return type(shared)({**shared.settings_dict, "OPTIONS": options}, shared.alias)


def use_own_connection() -> None:
    """Give this thread a connection outside the pool."""
    connections["default"] = unpooled_connection()


@contextmanager
def no_transaction_left_open() -> Iterator[None]:
    """Around the host's code. Whatever followed would be written into such a transaction, and never committed."""
    depths = {each.alias: len(each.atomic_blocks) for each in connections.all(initialized_only=True)}
    try:
        yield
    finally:
        opened = [
            each for each in connections.all(initialized_only=True) if _roll_back(each, depths.get(each.alias, 0))
        ]
    if opened:
        raise TransactionManagementError("A tool or hook left a database transaction open, so it was rolled back.")


def _roll_back(database: BaseDatabaseWrapper, depth: int) -> bool:
    """Leave the `atomic` blocks past `depth`, or a transaction that was begun by hand. False if there was none."""
    if blocks := database.atomic_blocks[depth:]:
        for block in reversed(blocks):
            block.__exit__(TransactionManagementError, None, None)
        return True
    if depth or database.connection is None:
        return False
    if opened := _in_transaction(database):
        database.rollback()
    if not database.get_autocommit():
        database.set_autocommit(True)
    return opened


def _in_transaction(database: BaseDatabaseWrapper) -> bool:
    """Only the driver knows of a BEGIN that was sent as SQL."""
    if database.vendor == "postgresql":
        return database.connection.info.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR)
    return bool(database.connection.in_transaction) if database.vendor == "sqlite" else not database.get_autocommit()


def patiently(work: Callable[[], T], *, seconds: float = PATIENCE_SECONDS) -> T:
    """Do `work`, again and again while the database is busy or away."""
    deadline, pause = time.monotonic() + seconds, 0.0
    while True:
        try:
            return work()
        except Error as error:
            if not is_transient(error) or connection.in_atomic_block or time.monotonic() > deadline:
                raise
            if not pause:
                logger.warning("Waiting for the database: %s", error)
            release()
            pause = min(pause * 2 or 0.02, 1)
            time.sleep(pause)
