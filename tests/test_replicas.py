"""Under a router that reads from a replica which lags: a copy of the database, made when the test says."""

import sqlite3
from contextlib import closing

import pytest
from django.contrib.auth import get_user_model
from django.db import connection, connections

from agentenkit import Refused, actions, testing, tool
from agentenkit.checks.routers import check_routers
from agentenkit.testing import ScriptedModel, call
from tests.api.clients import Api
from tests.support.console import make_operator, url
from tests.support.databases import TEST_DB
from tests.support.engine import agent_with
from tests.support.users import client_for, make_user
from tests.testapp.models import Effect

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.once]
MANAGER = "testapp.approve_refund"


class ReadsReplica:
    def db_for_read(self, model, **hints):
        return "replica"

    def db_for_write(self, model, **hints):
        return "default"


def reads_the_user(get_response):
    def middleware(request):
        request.user.get_username()
        return get_response(request)

    return middleware


@pytest.fixture
def lag(settings, tmp_path):
    """Call it, and the replica stays as the database is at that moment."""
    if TEST_DB != "sqlite":
        pytest.skip("The replica is a copy of a SQLite file")
    path = tmp_path / "replica.sqlite3"
    replica = type(connections["default"])({**connection.settings_dict, "NAME": str(path)}, "replica")

    def lag():
        with closing(sqlite3.connect(path)) as copy:
            connection.connection.backup(copy)
        settings.DATABASE_ROUTERS = [ReadsReplica()]

    connections["replica"] = replica
    yield lag
    settings.DATABASE_ROUTERS = []
    replica.close()
    del connections["replica"]


@pytest.fixture
def card(user):
    @tool(approval=MANAGER)
    def pay():
        Effect.objects.create(name="paid")

    with ScriptedModel(call("pay")):
        return testing.pending(testing.finish(actions.send(user, "Pay", agent=agent_with(pay).name)))


def test_a_rejected_call_cannot_be_approved(lag, card):
    manager = make_user(MANAGER)
    lag()
    card.respond(manager, approved=False)
    with pytest.raises(Refused, match="already been answered"):
        card.respond(manager)


def test_a_run_finds_its_rows_and_a_repeated_key_its_run(lag, user):
    agent = agent_with()
    lag()
    with ScriptedModel("Hello"):
        assert agent.run("Hi", user=user).text == "Hello"
    assert agent.enqueue("Hi", idempotency_key="one") == agent.enqueue("Hi", idempotency_key="one")


@pytest.mark.parametrize("loss", ["permission", "account", "session"])
@pytest.mark.parametrize("middleware", [[], [f"{__name__}.reads_the_user"]])
def test_what_someone_has_lost_is_lost_at_once(lag, card, settings, loss, middleware):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, *middleware]
    manager, operator = make_user(MANAGER), make_operator()
    api, console = Api(manager), client_for(operator)
    lag()
    page = url("thread_change", card.thread_id)
    assert console.get(page).status_code == 200
    for person, client in [(manager, api.client), (operator, console)]:
        if loss == "permission":
            person.user_permissions.clear()
        elif loss == "account":
            get_user_model().objects.filter(pk=person.pk).update(is_active=False)
        else:
            client.session.delete()

    assert console.get(page).status_code in (302, 403)
    answer = api.post("respond", threadId=str(card.thread_id), toolCallId=str(card.pk), approved=True)
    assert answer.status_code in (401, 403, 404)
    card.refresh_from_db()
    assert card.waits_for_person


def test_the_host_s_own_reads_still_go_to_its_replica(lag, user):
    lag()
    Effect.objects.create(name="new")
    assert not Effect.objects.exists()


@pytest.mark.parametrize("app", ["agentenkit", "auth"])
@pytest.mark.parametrize("method", ["db_for_write", "allow_migrate"])
def test_a_routing_that_cannot_be_honoured_is_refused(settings, app, method):
    rules = {
        "db_for_write": lambda self, model, **hints: "other" if model._meta.app_label == app else None,
        "allow_migrate": lambda self, db, app_label, **hints: app_label != app,
    }
    assert check_routers() == []
    settings.DATABASE_ROUTERS = [type("Router", (), {method: rules[method]})()]
    (error,) = check_routers()
    assert error.id == "agentenkit.E007"
    assert f"{app}." in error.msg
