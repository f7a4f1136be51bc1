"""Prepared statements, which PostgreSQL parses and plans once for each connection. That saves about 1 ms a step.

It uses SQL's PREPARE. psycopg's own prepared statements cannot be sent as one batch, only in a pipeline, and a process
that froze in the middle of one would keep its locks, since PostgreSQL's timeouts do not apply there.
"""

import hashlib
import itertools
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from django.db import DatabaseError, OperationalError
from django.db.backends.base.base import BaseDatabaseWrapper

logger = logging.getLogger(__name__)

MAX_PER_CONNECTION = 100
# The host's code discarded the statement, or a migration changed the type of a column that it reads.
UNUSABLE = ("26000", "0A000")

# For each of the driver's connections: the names prepared on it, or None if it takes none.
_prepared: WeakKeyDictionary[Any, set[str] | None] = WeakKeyDictionary()


def takes_batches(connection: BaseDatabaseWrapper) -> bool:
    """PostgreSQL takes several statements at once, but only where the client fills in the parameters."""
    return connection.vendor == "postgresql" and not connection.settings_dict["OPTIONS"].get("server_side_binding")


def prepare(connection: BaseDatabaseWrapper, sql: str) -> str:
    """Gives a statement with the same parameters and effect. The connection must be open."""
    # Without Django's pool the engine reconnects after each model call, so preparing would not pay.
    if not (takes_batches(connection) and connection.settings_dict["OPTIONS"].get("pool")) or "%s" not in sql:
        return sql
    driver = connection.connection
    name, definition, call = _statements(sql)
    if name in (_prepared.get(driver) or ()):
        return call
    with connection.wrap_database_errors:
        if driver not in _prepared:
            # A pooler such as PgBouncer gives a process id of its own, and may change the server's session at any time.
            is_direct = driver.execute("SELECT pg_backend_pid()").fetchone() == (driver.info.backend_pid,)
            _prepared[driver] = set() if is_direct else None
        if (names := _prepared[driver]) is None:
            return sql
        if name not in names and len(names) < MAX_PER_CONNECTION:
            driver.execute(definition)
            names.add(name)
    return call if name in names else sql


@contextmanager
def executing(connection: BaseDatabaseWrapper) -> Iterator[None]:
    """If a prepared statement can no longer be used, the connection stops using any, and the caller may try again."""
    try:
        yield
    except DatabaseError as error:
        if getattr(error.__cause__, "sqlstate", None) in UNUSABLE and _prepared.get(connection.connection):
            logger.warning("A connection stops using prepared statements: %s", error)
            _prepared[connection.connection] = None
            raise OperationalError(str(error)) from error
        raise


@lru_cache(maxsize=4 * MAX_PER_CONNECTION)
def _statements(sql: str) -> tuple[str, str, str]:
    """A statement's name, its PREPARE and its EXECUTE. The name says enough to read a log of queries."""
    table = re.search(r'(?:FROM|INTO|UPDATE) "?(?:agentenkit_)?(\w{1,20})', sql)
    digest = hashlib.sha256(sql.encode()).hexdigest()[:12]
    name = f"agentenkit_{sql.split()[0]}_{table[1] if table else ''}_{digest}".lower()
    numbers = itertools.count(1)
    numbered = re.sub("%s", lambda match: f"${next(numbers)}", sql)
    return name, f"PREPARE {name} AS {numbered}", f"EXECUTE {name}({', '.join(['%s'] * sql.count('%s'))})"
