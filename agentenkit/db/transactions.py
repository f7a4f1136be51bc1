"""Guards that stop the host's code from making writes that would be lost or repeated."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.transaction import TransactionManagementError

from agentenkit.compat.django import atomic_blocks


class TransactionGuard(AbstractContextManager[object, None]):
    """Wraps the host's code and rolls back any transaction that it leaves open, which later writes would join."""

    def __init__(self) -> None:
        self._depths = {each.alias: len(atomic_blocks(each)) for each in connections.all(initialized_only=True)}

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        # Do not hide an exception that is already being raised.
        with suppress(TransactionManagementError) if error else nullcontext():
            self.check()

    def check(self) -> None:
        """Roll back any transaction that was opened since the guard was made, and raise."""
        opened = [_roll_back(each, self._depths.get(each.alias, 0)) for each in connections.all(initialized_only=True)]
        if any(opened):
            raise TransactionManagementError("A tool or hook left a database transaction open, so it was rolled back.")


def _roll_back(database: BaseDatabaseWrapper, depth: int) -> bool:
    """Roll back the `atomic` blocks beyond `depth`, or a manual transaction. Return False if there was none."""
    if blocks := atomic_blocks(database)[depth:]:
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
        from psycopg.pq import TransactionStatus

        return database.connection.info.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR)
    return bool(database.connection.in_transaction) if database.vendor == "sqlite" else not database.get_autocommit()


def refuse_writes(execute: Callable[..., Any], sql: str, *query: Any) -> Any:
    """An execute wrapper for a database that an atomic tool's transaction does not cover."""
    if sql.lstrip().upper().startswith(("INSERT", "UPDATE", "DELETE")):
        raise TransactionManagementError("An atomic tool can write exactly once only to the default database.")
    return execute(sql, *query)
