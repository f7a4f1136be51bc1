"""Timeouts and retries. Crashes are in tests/faults."""

import asyncio
import sys
import threading
from contextlib import suppress

import pytest
from django.db import transaction

from agentenkit import Refused, RunContext, ToolError, ToolResult, actions, testing, tool
from agentenkit.engine.lease_renewer import draining
from agentenkit.errors import OutcomeUnknown
from agentenkit.models import Pause
from agentenkit.parts import Call
from agentenkit.testing import ScriptedModel, call
from tests.support.engine import agent_with, results
from tests.support.users import make_user
from tests.support.waiting import eventually
from tests.testapp.models import Effect

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def _quick_retries(configure):
    configure(RETRY_SECONDS=0.01)
    yield
    eventually(lambda: not any(thread.name == "agentenkit-tool" for thread in threading.enumerate()))


def test_a_plain_tool_past_its_timeout_waits_for_a_person_and_its_late_result_settles_it(user):
    go_on = threading.Event()
    slow = tool(lambda: go_on.wait(20) and "sent", name="slow", timeout=0.05)
    with ScriptedModel(call("slow"), "Done") as model:
        run = agent_with(slow).run("Go", user=user)
        assert testing.pending(run).reason == "interrupted"
        go_on.set()
        assert eventually(lambda: testing.finish(run).text) == "Done"
    assert (results(model.requests[1])[0].text, run.calls.get().attempt) == ("sent", 1)


@pytest.mark.parametrize("repeat", [True, False])
def test_only_whoever_approved_a_call_may_have_it_repeated(user, repeat):
    manager, ran = make_user("testapp.approve_refund"), []

    @tool(approval="testapp.approve_refund")
    def pay():
        ran.append(1)
        if len(ran) == 1:
            raise OutcomeUnknown

    with ScriptedModel(call("pay"), "Done") as model:
        run = testing.approve(agent_with(pay).run("Go", user=user), manager)
        with pytest.raises(Refused, match="someone else"):
            testing.approve(run, user)
        (testing.approve if repeat else testing.reject)(run, manager)
    assert len(ran) == 1 + repeat
    assert ("outcome is unknown" in results(model.requests[1])[0].text) != repeat


def test_an_atomic_tool_past_its_timeout_leaves_nothing():
    @tool(atomic=True, timeout=0.05)
    def slow():
        Effect.objects.create(name="slow")
        threading.Event().wait(1)

    with ScriptedModel(call("slow"), "Sorry") as model:
        agent_with(slow).run("Go")
    eventually(lambda: not any(thread.name == "agentenkit-tool" for thread in threading.enumerate()))
    assert ("did not finish" in results(model.requests[1])[0].text, Effect.objects.count()) == (True, 0)


@pytest.mark.parametrize("guarantee", ["atomic", "idempotent"])
@pytest.mark.parametrize(("retries", "succeeds"), [(2, True), (1, False)])
def test_retries_use_the_same_key(guarantee, retries, succeeds):
    keys = []

    @tool(retries=retries, **{guarantee: True})
    def flaky(ctx: RunContext):
        keys.append(ctx.idempotency_key)
        Effect.objects.get_or_create(name="flaky", key=ctx.idempotency_key)
        return 1 / (len(keys) == 3)

    with ScriptedModel(call("flaky"), "Done") as model:
        agent_with(flaky).run("Go")
    assert (len(keys), len(set(keys)), results(model.requests[1])[0].failed) == (retries + 1, 1, not succeeds)
    assert Effect.objects.count() == (succeeds or guarantee == "idempotent")


def test_a_tool_error_is_not_retried_and_rolls_an_atomic_tool_back():
    @tool(atomic=True, retries=3)
    def refuse():
        Effect.objects.create(name="half")
        raise ToolError("No.")

    with ScriptedModel(call("refuse"), "Done"):
        run = agent_with(refuse).run("Go")
    assert (run.calls.get().attempt, Effect.objects.count()) == (1, 0)


def test_an_atomic_tool_whose_commit_hook_fails_has_still_run_once():
    @tool(atomic=True, retries=3)
    def pay():
        Effect.objects.create(name="paid")
        transaction.on_commit(lambda: 1 / 0)
        return "paid"

    with ScriptedModel(call("pay"), "Done") as model:
        agent_with(pay).run("Go")
    assert (Effect.objects.count(), results(model.requests[1])[0].text) == (1, "paid")


def test_an_unknown_outcome_stays_unknown_when_the_repeat_is_refused(user):
    @tool
    def pay():
        raise OutcomeUnknown

    with ScriptedModel(call("pay"), "Done") as model:
        run = testing.finish(actions.send(user, "Go", agent=agent_with(pay).name))
        Pause.objects.create(kind="tool", name="pay")
        testing.approve(run, user)
    assert "outcome is unknown" in results(model.requests[1])[0].text


async def greet():
    return "hello"


async def give_up():
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    ("function", "status", "shown"),
    [
        (lambda: greet(), "done", "hello"),  # noqa: PLW0108
        (give_up, "failed", "The tool failed."),
        (lambda: sys.exit(1), "failed", "The tool failed."),
        (lambda: 1 / 0, "failed", "The tool failed."),
        (lambda: 10**5000, "done", "The tool ran"),
        (lambda: ToolResult("secret", display="ok", sources=["https://example.com"]), "done", "ok"),
        (lambda: [ToolResult("secret")], "done", "on its own"),
    ],
)
def test_every_way_out_of_a_tool_gives_a_true_result(function, status, shown):
    agent = agent_with(tool(function, name="odd"), around_step=lambda self, ctx: suppress(ZeroDivisionError))
    with ScriptedModel(call("odd"), "Done"):
        made = agent.run("Go").calls.get()
    assert (made.status, shown in str(made.shown_result), "secret" in str(made.shown_result)) == (status, True, False)


def test_run_finishes_in_a_process_that_is_draining(monkeypatch):
    monkeypatch.setattr(draining, "_flag", bytearray([1]))
    with ScriptedModel(call("greet"), "Done"):
        assert agent_with(tool(greet)).run("Go").text == "Done"


def test_a_model_that_asks_again_for_an_interrupted_call_gets_nothing_from_the_first_approval(user):
    manager, ran = make_user("testapp.approve_refund"), []

    @tool(approval="testapp.approve_refund")
    def pay():
        ran.append(1)
        raise OutcomeUnknown

    with ScriptedModel(Call("same", "pay", "{}"), Call("same", "pay", "{}")):
        run = testing.reject(testing.approve(agent_with(pay).run("Go", user=user), manager), manager)
    again = testing.pending(run)
    assert (ran, again.reason, again.permission) == ([1], "approval", "testapp.approve_refund")
