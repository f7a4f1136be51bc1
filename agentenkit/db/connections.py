"""Opens and closes the current Python thread's database connections."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from django.db import Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper


def close_connections() -> None:
    """Close this thread's connections that are not in a transaction, before a wait or after an error."""
    for each in connections.all(initialized_only=True):
        if not each.in_atomic_block:
            with suppress(Error):
                each.close()


def unpooled_connection() -> BaseDatabaseWrapper:
    """A connection outside the pool, which may be exhausted, or slow to refill after an outage."""
    shared = connections["default"]
    options = {name: value for name, value in shared.settings_dict["OPTIONS"].items() if name != "pool"}
    return type(shared)({**shared.settings_dict, "OPTIONS": options}, shared.alias)


def use_own_connection() -> None:
    """Give this thread a connection outside the pool."""
    connections["default"] = unpooled_connection()


@contextmanager
def own_connection() -> Iterator[None]:
    """Like `use_own_connection`, for one block."""
    shared = connections["default"]
    use_own_connection()
    try:
        with closing(connections["default"]):
            yield
    finally:
        connections["default"] = shared
