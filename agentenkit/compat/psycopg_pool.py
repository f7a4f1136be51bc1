"""psycopg's pool, which has no public way to give up a connection that it has lent."""

from types import SimpleNamespace
from typing import Any


def detach(driver: Any) -> None:
    """Its pool, if any, stops counting the connection. Returning it then closes it, and opens no replacement."""
    if pool := getattr(driver, "_pool", None):
        with pool._lock:
            pool._nconns -= 1
        # Django returns a connection to whatever this names.
        driver._pool = SimpleNamespace(putconn=lambda returned: returned.close())
