"""SQLite as `startproject` sets it up, which the rest of the suite does not use."""

import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from django.db import connections
from django.db.utils import ConnectionHandler

from agentenkit.contrib.knowledge import changes
from agentenkit.contrib.knowledge.checks import check_sqlite
from agentenkit.contrib.knowledge.models import Change
from agentenkit.db import sqlite
from tests.contrib.knowledge.support import make_knowledge


@pytest.fixture
def host(tmp_path, django_db_blocker):
    """Another connection to the default database."""
    settings = {"ENGINE": "django.db.backends.sqlite3", "NAME": tmp_path / "db", "OPTIONS": {"timeout": 0.5}}
    own, usual = ConnectionHandler({"default": settings})["default"], connections["default"]
    connections["default"] = own
    with django_db_blocker.unblock(), closing(own), closing(sqlite3.connect(tmp_path / "db")) as other:
        other.execute(f"CREATE TABLE {Change._meta.db_table} (id INTEGER PRIMARY KEY, name, key)")
        yield other
    connections["default"] = usual


@sqlite.giving_way()
def update():
    Change.objects.using("default").update(key="ours")


@sqlite.giving_way()
def insert():
    Change.objects.using("default").bulk_create([Change(key="ours")], ignore_conflicts=True)


@pytest.mark.parametrize("mode", [None, "deferred"])
@pytest.mark.parametrize("write", [lambda: changes._save({("handbook", "ours")}), update, insert])
def test_the_index_waits_without_failing_a_transaction_that_reads_and_then_writes(write, mode, host, monkeypatch):
    connections["default"].settings_dict["OPTIONS"]["transaction_mode"] = mode

    def while_it_waits(seconds):
        host.execute(f"INSERT INTO {Change._meta.db_table} (name, key) VALUES ('host', '')")
        host.commit()

    monkeypatch.setattr(sqlite, "time", SimpleNamespace(sleep=while_it_waits, monotonic=lambda: 0))
    host.execute("BEGIN")
    host.execute(f"SELECT * FROM {Change._meta.db_table}").fetchall()
    write()
    written = Change.objects.using("default").order_by("pk")
    assert (written.first().name, written.last().key) == ("host", "ours")
    assert connections["default"].connection.execute("PRAGMA busy_timeout").fetchone() == (500,)


def test_a_check_warns_of_wal_mode_without_immediate_transactions(host):
    def warned(**arguments):
        return [each.id for each in check_sqlite(**arguments)] == ["agentenkit.W307"]

    make_knowledge()
    assert not warned(databases=["default"])
    connections["default"].close()
    host.execute("PRAGMA journal_mode=WAL")
    assert warned(databases=["default"])
    options = connections["default"].settings_dict["OPTIONS"]
    options["init_command"] = "PRAGMA journal_mode = wal;"
    assert warned()
    options["transaction_mode"] = "IMMEDIATE"
    assert not warned()
