"""Rolls back a transaction that the host's code left open."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.transaction import TransactionManagementError
from psycopg.pq import TransactionStatus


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
