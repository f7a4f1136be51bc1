"""An event reaches the waits of one scope."""

import pytest
from asgiref.sync import sync_to_async

from agentenkit import Wait, send_event, testing, tool
from agentenkit.models import SentEvent, ToolCall
from agentenkit.models.event import digest
from agentenkit.testing import call
from tests.support.engine import agent_with, results

pytestmark = pytest.mark.django_db(transaction=True)

WAITING = "WAITING_FOR_INPUT"


@pytest.fixture(autouse=True)
def model():
    with testing.FunctionModel(lambda request: results(request)[0].text if results(request) else call("work")):
        yield


def run_tool(function, scope):
    return agent_with(tool(function, name="work")).run("Go", scope=scope)


def wait_in(thread_scope, **options):
    return run_tool(lambda: Wait("paid", key=7, **options), thread_scope)


def outcome(run):
    return testing.finish(run).text or run.status


@pytest.mark.parametrize("early", [False, True])
def test_two_tenants_with_one_key_get_their_own_data(early, caplog):
    waits = [] if early else [wait_in("north"), wait_in("south")]
    assert send_event("paid", key=7, data="of the north", scope="north")
    waits = waits or [wait_in("north"), wait_in("south")]
    assert list(map(outcome, waits)) == ["of the north", WAITING]
    assert send_event("paid", key=7, data="of the south", scope="south")
    assert not send_event("paid", key=7, data="again", scope="south")
    assert outcome(waits[1]) == "of the south"
    assert not caplog.records


@pytest.mark.parametrize("early", [False, True])
def test_an_event_with_no_scope_reaches_no_tenant_and_the_log_says_so(early, caplog):
    run = None if early else wait_in("north")
    send_event("paid", key=7, data="whose?")
    run = run or wait_in("north")
    assert outcome(run) == WAITING
    (warning,) = caplog.messages
    assert all(word in warning for word in ("'paid'", "'north'", str(run.pk), "scope="))
    assert outcome(wait_in("")) == "whose?"


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_tool_s_event_has_its_run_s_scope(asynchronous):
    def pay():
        return send_event("paid", key=7, data="of the north")

    async def pay_later():
        return await sync_to_async(pay)()

    waits = [wait_in("north"), wait_in("south"), wait_in("")]
    run_tool(pay_later if asynchronous else pay, "north")
    assert list(map(outcome, waits)) == ["of the north", WAITING, WAITING]


def test_every_tenant_can_wait_for_an_event_of_the_whole_site():
    late = wait_in("north", scope="")
    send_event("paid", key=7, data="of the north", scope="north")
    assert outcome(late) == WAITING
    run_tool(lambda: send_event("paid", key=7, data="for all", scope=""), "east")
    assert [outcome(late), outcome(wait_in("south", scope=""))] == ["for all"] * 2


def test_the_testing_helper_delivers_in_the_run_s_scope():
    assert testing.deliver(wait_in("north"), "paid", key=7, data="here").text == "here"


def as_before_scopes():
    ToolCall.objects.update(event_key=digest("paid", 7), wait={"name": "paid"})


@pytest.mark.parametrize(("scope", "expected"), [("north", ["paid", WAITING]), (None, ["paid", "paid"])])
def test_a_wait_from_before_events_had_scopes_gets_its_event(scope, expected):
    waits = [wait_in("north"), wait_in("south")]
    as_before_scopes()
    send_event("paid", key=7, data="paid", scope=scope)
    assert list(map(outcome, waits)) == expected


def test_an_event_from_before_scopes_is_for_the_first_tenant_that_waited_for_it():
    SentEvent.objects.create(key=digest("paid", 7), name="paid", data="old", delivered=True)
    assert [outcome(wait_in(scope)) for scope in ("north", "south", "north")] == ["old", WAITING, "old"]


def test_on_run_end_sends_in_its_own_scope_wherever_the_run_ends():
    agent = agent_with(on_run_end=lambda self, ctx: send_event("ended"))
    agent.enqueue("Go", scope="north").stop()
    assert SentEvent.objects.get().scope == "north"
