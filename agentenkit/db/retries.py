"""Retries work while the database is busy or away."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from django.db import Error, InterfaceError, OperationalError, connection

from agentenkit.db.connections import close_connections

logger = logging.getLogger(__name__)

T = TypeVar("T")
Args = TypeVarTuple("Args")

RETRY_SECONDS = 600
# PostgreSQL ended a transaction that stood still. Django calls that an InternalError.
IDLE_TIMEOUT = "25P03"


def is_transient(error: BaseException) -> bool:
    """Whether the same work may succeed later: a lost connection, a deadlock, a lock that was not had in time."""
    if connection.vendor == "sqlite":
        return isinstance(error, OperationalError) and "locked" in str(error)
    stood_still = getattr(error.__cause__, "sqlstate", None) == IDLE_TIMEOUT
    return stood_still or isinstance(error, OperationalError | InterfaceError)


def retry_on_db_error(work: Callable[[*Args], T], *args: *Args, seconds: float = RETRY_SECONDS) -> T:
    """Do `work`, again and again while the database is busy or away."""
    deadline, pause = time.monotonic() + seconds, 0.0
    while True:
        try:
            return work(*args)
        except Error as error:
            if not is_transient(error) or connection.in_atomic_block or time.monotonic() > deadline:
                raise
            if not pause:
                logger.warning("Waiting for the database: %s", error)
            close_connections()
            pause = min(pause * 2 or 0.02, 1)
            time.sleep(pause)
