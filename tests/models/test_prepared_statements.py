"""Statements that PostgreSQL keeps prepared: on a direct connection, through a pooler, and when they stop working."""

import re
from contextlib import closing, contextmanager

import psycopg
import pytest
from django.db import OperationalError
from django.db.backends.postgresql.base import DatabaseWrapper
from django.db.utils import ConnectionHandler

from agentenkit.db import prepared_statements
from tests.api.clients import LiveApi, answer_of
from tests.support.databases import database_settings
from tests.support.models import call, script
from tests.support.services import PgBouncer
from tests.support.sites import ROOT, ForkingSite
from tests.support.users import make_user

READ = "SELECT name FROM sample WHERE id = %s"


@pytest.fixture
def postgres(postgres, django_db_blocker):
    with psycopg.connect(postgres.url) as database:
        database.execute("CREATE TABLE sample (id int, name varchar(5)); INSERT INTO sample VALUES (1, 'one')")
    with django_db_blocker.unblock():
        yield postgres


@contextmanager
def connect(url, **options):
    settings = ConnectionHandler({"default": database_settings(url, **options)}).settings["default"]
    connection = DatabaseWrapper(settings, "sample")
    try:
        with closing(connection):
            yield connection
    finally:
        connection.close_pool()


def read(connection, sql=READ):
    with connection.cursor() as cursor, prepared_statements.executing(connection):
        sql = prepared_statements.prepare(connection, sql)
        cursor.execute(sql, [1])
        assert cursor.fetchall() == [("one",)]
    return sql.startswith("EXECUTE")


@pytest.mark.parametrize("pool", [True, False])
def test_only_a_connection_that_lasts_prepares(postgres, pool):
    with connect(postgres.url, pool=pool) as connection:
        assert [read(connection), read(connection)] == [pool, pool]


def test_nothing_is_prepared_through_a_pooler(postgres):
    with PgBouncer(postgres) as pooler, connect(pooler.url) as connection:
        assert [read(connection) for _ in range(5)] == [False] * 5


def test_a_connection_keeps_a_bounded_number(postgres, monkeypatch):
    monkeypatch.setattr(prepared_statements, "MAX_PER_CONNECTION", 2)
    with connect(postgres.url) as connection:
        assert [read(connection, f"{READ} LIMIT {n}") for n in (1, 2, 3, 1)] == [True, True, False, True]


@pytest.mark.parametrize("change", ["DEALLOCATE ALL", "ALTER TABLE sample ALTER name TYPE text"])
def test_a_statement_that_stops_working_is_a_transient_error_once(postgres, change):
    with connect(postgres.url) as connection:
        assert read(connection)
        connection.connection.execute(change)
        with pytest.raises(OperationalError):
            read(connection)
        assert not read(connection)


class PooledSite(ForkingSite):
    def start_processes(self):
        self.extra_env = {"TEST_DATABASE_URL": self._cleanup.enter_context(PgBouncer(self.postgres)).url}
        super().start_processes()


@pytest.mark.once
def test_a_chat_with_tools_and_budgets_works_through_a_pooler(make_site):
    site = make_site(kind=PooledSite, mode="production", agentenkit={"BUDGETS": [{"PER": "site", "TOKENS": 10**9}]})
    api = LiveApi(site, user := make_user())
    threads = [api.start(script(call("echo", text="Hi"), "Done")) for _ in range(4)]
    assert [answer_of(api.reach(thread)) for thread in threads] == ["Done"] * 4
    assert "prepared statement" not in site.postgres.log
    assert site.manage("agentenkit_export", f"--user={user.username}").count('"text":"Done"') == 4
    site.manage("agentenkit_prune", "--days=1", "--audit-days=1")


def test_no_query_uses_a_server_side_cursor():
    # PgBouncer loses one between transactions. `db.querysets.in_chunks` does without.
    assert [
        path for path in (ROOT / "agentenkit").rglob("*.py") if re.search(r"\.a?iterator\(", path.read_text())
    ] == []
