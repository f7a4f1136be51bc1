"""Keeps background writes from failing the host's on SQLite.

With Django's default settings, a transaction that has read fails at once if it then writes while another connection
is writing or waiting to commit. So ours begin only when no other is open, and hold no lock while they wait.
In WAL mode no lock keeps readers out, so there only the host's own `transaction_mode` helps.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django.db import OperationalError, connection, transaction

PAUSE_SECONDS = 0.1
WAIT_SECONDS = 60


def defers_locks() -> bool:
    mode = connection.settings_dict["OPTIONS"].get("transaction_mode") or "DEFERRED"
    return connection.vendor == "sqlite" and mode.upper() == "DEFERRED"


@contextmanager
def giving_way() -> Iterator[None]:
    if not defers_locks():
        yield
        return
    with connection.execute_wrapper(_execute):
        yield


def _execute(execute: Callable[..., Any], sql: str, *rest: Any) -> Any:
    if sql in ("BEGIN", "BEGIN DEFERRED"):
        return _begin(lambda: execute("BEGIN EXCLUSIVE", *rest))
    # A statement whose rows have not been read cannot be committed.
    if sql.startswith(("INSERT", "UPDATE", "DELETE")) and " RETURNING " not in sql and connection.get_autocommit():
        with transaction.atomic():
            return execute(sql, *rest)
    return execute(sql, *rest)


def _begin(attempt: Callable[[], Any]) -> Any:
    driver, deadline = connection.connection, time.monotonic() + WAIT_SECONDS
    (timeout,) = driver.execute("PRAGMA busy_timeout").fetchone()
    driver.execute("PRAGMA busy_timeout = 0")
    try:
        while True:
            try:
                return attempt()
            except OperationalError as error:
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise
            time.sleep(PAUSE_SECONDS)
    finally:
        driver.execute(f"PRAGMA busy_timeout = {timeout}")
