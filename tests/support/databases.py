import os
from contextlib import contextmanager
from unittest.mock import patch

import dj_database_url
from asgiref.local import Local

TEST_DB = os.environ.get("TEST_DB") or "sqlite"
if TEST_DB not in ("sqlite", "postgres"):
    raise ValueError(f"TEST_DB is {TEST_DB!r}. Choose sqlite or postgres.")


def placeholder_url():
    """Names only the engine. A fixture adds the file or port, which belong to one pytest process."""
    return "postgres://postgres@127.0.0.1:9/postgres" if TEST_DB == "postgres" else "sqlite://:memory:"


def database_settings(url, *, pool=True):
    settings = dj_database_url.parse(url, conn_health_checks=True)
    if url.startswith("sqlite"):
        pragmas = "PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF"
        settings["OPTIONS"] = {"timeout": 20, "transaction_mode": "IMMEDIATE", "init_command": pragmas}
    elif pool:
        settings["OPTIONS"] = {"pool": {"min_size": 1, "max_size": 16}}
    return settings


@contextmanager
def orm_on(url):
    """Point the ORM, in every thread, at another database. Its engine may differ from that of pytest's own."""
    from django.contrib.contenttypes.models import ContentType
    from django.db import connections
    from django.db.backends.signals import connection_created

    opened = set()

    def remember(connection, **kwargs):
        opened.add(connection)

    # Django keeps one pool per alias, and that one belongs to pytest's own database.
    settings = connections.configure_settings({"default": database_settings(url, pool=False)})
    connection_created.connect(remember)
    ContentType.objects.clear_cache()
    try:
        with patch.multiple(connections, settings=settings, _connections=Local(thread_critical=True)):
            yield
    finally:
        connection_created.disconnect(remember)
        ContentType.objects.clear_cache()
        for connection in opened:
            connection.inc_thread_sharing()
            connection.close()
