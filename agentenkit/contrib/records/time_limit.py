"""Makes the database itself stop a slow query, which a tool's timeout would leave running."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import OperationalError, connections, transaction
from django.utils.translation import gettext as _

from agentenkit import ToolError

POSTGRESQL_CANCELLED = "57014"
# SQLite calls the handler after this many instructions, about once a millisecond.
SQLITE_INSTRUCTIONS = 50_000


@contextmanager
def time_limit(alias: str, seconds: float) -> Iterator[None]:
    """Only for reads: on PostgreSQL what happens inside is rolled back."""
    connection = connections[alias]
    try:
        with (_on_sqlite if connection.vendor == "sqlite" else _on_server)(connection, seconds):
            yield
    except OperationalError as error:
        if getattr(error.__cause__, "sqlstate", "") != POSTGRESQL_CANCELLED and str(error) != "interrupted":
            raise
        message = _("The query was stopped at its time limit of %s seconds. Narrow it with filters.")
        raise ToolError(message % f"{seconds:g}") from None


@contextmanager
def _on_sqlite(connection: Any, seconds: float) -> Iterator[None]:
    connection.ensure_connection()
    driver, deadline = connection.connection, time.monotonic() + seconds
    driver.set_progress_handler(lambda: time.monotonic() > deadline, SQLITE_INSTRUCTIONS)
    try:
        yield
    finally:
        driver.set_progress_handler(None, 0)


@contextmanager
def _on_server(connection: Any, seconds: float) -> Iterator[None]:
    with transaction.atomic(connection.alias):
        if connection.vendor == "postgresql":
            with connection.cursor() as cursor:
                cursor.execute("SELECT set_config('statement_timeout', %s, true)", [str(max(1, int(seconds * 1000)))])
        yield
        # Inside another transaction, only a rollback restores the setting.
        transaction.set_rollback(True, connection.alias)
