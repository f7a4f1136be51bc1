import random
import threading
from contextlib import suppress

import pytest
from django.db import OperationalError, connection

from agentenkit import Policy, Refused, RunFailed, access, actions, testing
from agentenkit.db.retries import retry_on_db_error
from agentenkit.models import Counter, Message, Run, Step, Thread
from agentenkit.testing import FunctionModel, ScriptedModel, call, say
from agentenkit.transitions import budgets, counters
from agentenkit.transitions.change import lock_thread
from tests.support.databases import TEST_DB
from tests.support.engine import agent_with, counted, in_thread
from tests.support.users import make_user
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db
PRICED = {"default": {"MODEL": "openai:any", "PRICES": {"INPUT": 2, "OUTPUT": 10}, "OPTIONS": {"max_tokens": 100}}}
LONG = "word " * 80


def spent():
    return sum(step.input_tokens + step.output_tokens for step in Step.objects.all())


def test_tokens_and_cost_are_kept_for_each_call_and_thread(configure):
    configure(MODELS=PRICED)
    with ScriptedModel(say("x" * 40, reasoning="y" * 8)):
        thread = agent_with().run("z" * 20).thread
    step = Step.objects.get()
    assert (step.input_tokens, step.output_tokens, step.reasoning_tokens, step.cost_micros) == (5, 12, 2, 130)
    assert (thread.output_tokens, thread.cost_micros, thread.unpriced) == (12, 130, False)


def test_an_unknown_price_is_unpriced_and_a_money_budget_refuses_it(configure):
    with ScriptedModel("Hi"):
        assert (agent_with().run("Go").thread.unpriced, Step.objects.get().cost_micros) == (True, None)
    configure(BUDGETS=[{"PER": "site", "COST": 100}])
    with ScriptedModel():
        with pytest.raises(Refused, match="no known price"):
            agent_with().run("Go")
        with pytest.raises(RunFailed, match="no known price") as failed:
            agent_with(get_model=lambda self, ctx: "default").run("Go")
    assert failed.value.reason == "billing"


@pytest.mark.parametrize("period", ["day", "month"])
@pytest.mark.parametrize("limit", [{"TOKENS": 200}, {"COST": "0.002"}])
@pytest.mark.parametrize("per", ["user", "scope", "agent", "site"])
def test_a_budget_refuses_those_who_share_it_and_nobody_else(configure, user, per, limit, period):
    configure(MODELS=PRICED, BUDGETS=[{"PER": per, "PERIOD": period, **limit}])
    agent, same = agent_with(), {"user": user, "scope": "a"}
    with FunctionModel(lambda request: LONG):
        agent.run("Go on", **same)
        with pytest.raises(Refused) as refused:
            agent.run("Go on", **same)
        assert (refused.value.reason, refused.value.status, Run.objects.count()) == ("billing", 402, 1)
        if per != "site":
            other = {"user": {"user": make_user()}, "scope": {"scope": "b"}, "agent": {}}[per]
            assert (agent_with() if per == "agent" else agent).run("Go on", **same | other).status == "COMPLETED"


def test_a_runs_budget_covers_its_subagents(configure):
    configure(MODELS=PRICED)
    child = agent_with()
    parent = agent_with(child, budgets=[{"PER": "run", "TOKENS": 3000}])
    with FunctionModel(lambda r: call(child.name, task="Go") if r.tools else LONG), pytest.raises(RunFailed) as failed:
        parent.run("Go")
    assert failed.value.reason == "billing"
    assert failed.value.run.thread.events.filter(type="RUN_REFUSED").exists()
    assert counted() == spent() <= 3000


def test_a_budgeted_call_has_its_output_capped(configure):
    configure(BUDGETS=[{"PER": "site", "TOKENS": 10**6}])
    with ScriptedModel("Hi") as model:
        agent_with().run("Go")
    assert model.requests[0].options == {"max_tokens": 4096}


def test_a_crash_gives_the_reservation_back(configure):
    configure(BUDGETS=[{"PER": "site", "TOKENS": 10**6}])
    run = testing.crash(agent_with().enqueue("Go"), at="model_started")
    assert counted() > 4096
    testing.recover(run)
    assert counted() == spent() < 100


@pytest.mark.django_db(transaction=True)
def test_fifty_runs_at_once_cannot_overspend(configure):
    configure(MODELS=PRICED, BUDGETS=[{"PER": "site", "TOKENS": 1000}])
    agent = agent_with()
    with FunctionModel(lambda request: say(LONG, delay=0.3)):
        queued = [agent.enqueue("Go") for _ in range(50)]
        ended = [each.result(120) for each in [in_thread(testing.finish, run) for run in queued]]
    assert {(run.status, run.hold) for run in ended} == {("COMPLETED", ""), ("QUEUED", "budget")}
    assert counted() == spent() <= 1000


def on_postgres(test):
    only = pytest.mark.skipif(TEST_DB != "postgres", reason="SQLite has one writer at a time")
    return only(pytest.mark.django_db(transaction=True)(test))


def transition(work, before_commit=lambda: None):
    """Run the function on another thread."""
    with lock_thread(Thread.objects.create(agent="any").pk) as change:
        work(change)
        change.writes.send()
        before_commit()


def reserve(tokens, limit, **options):
    transition(
        lambda change: budgets.reserve(change, [budgets.Limit("tkey", limit, 2**40, True)], tokens, 0), **options
    )


def settle(reserved, used, **options):
    transition(lambda change: budgets.settle(change, {"tkey": reserved}, used, 0), **options)


def waiting_for_locks():
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(DISTINCT pid) FROM pg_locks WHERE NOT granted")
        return cursor.fetchone()[0]


@on_postgres
def test_calls_under_one_budget_do_not_wait_for_each_others_commits():
    reserve(600, 10**6)
    # As many as the pool has connections for. None commits until all have made their change.
    all_open = {"before_commit": threading.Barrier(12, timeout=30).wait}
    calls = [in_thread(reserve, 100, 10**6, **all_open) for _ in range(6)]
    calls += [in_thread(settle, 100, 10, **all_open) for _ in range(6)]
    for each in calls:
        each.result(60)
    assert counted() == 660


@on_postgres
@pytest.mark.parametrize(("first", "second", "fits"), [(100, 3100, True), (100, 3101, False), (3199, 2, False)])
def test_a_reservation_that_is_not_yet_committed_counts(first, second, fits):
    reserve(0, 3200)
    reserved, commit = threading.Event(), threading.Event()
    held = in_thread(reserve, first, 3200, before_commit=lambda: (reserved.set(), commit.wait(30)))
    assert reserved.wait(30)
    later = in_thread(retry_on_db_error, lambda: reserve(second, 3200))
    eventually(waiting_for_locks)
    commit.set()
    held.result(30)
    assert (later.exception(30) is None, counted()) == (fits, first + second * fits)
    assert fits or isinstance(later.exception(), Refused)


@on_postgres
def test_concurrent_calls_use_a_budget_to_its_last_token_without_a_deadlock():
    def spend(seed):
        draw, mine = random.Random(seed), 0
        for most in (400, 20, 1):
            with suppress(Refused):
                while True:
                    amount = draw.randint(1, most)
                    try:
                        reserve(amount, 20_000)
                    except OperationalError as error:
                        assert error.__cause__ is None  # noqa: PT017
                        continue
                    mine += amount
        return mine

    assert sum(each.result(120) for each in [in_thread(spend, seed) for seed in range(12)]) == counted() == 20_000


@pytest.mark.parametrize("cause", ["a counter of one row", "a lowered limit", "a call that used more than it reserved"])
def test_a_budget_is_exact_although_its_use_is_not_spread_evenly(cause):
    if cause == "a counter of one row":
        Counter.objects.create(key="tkey", used=3250, expires=2**40)
        settle(100, 0)
    elif cause == "a lowered limit":
        reserve(3150, 10**6)
    else:
        reserve(10, 3200)
        settle(10, 3150)
    assert counters.totals(["tkey", "tother"]) == [3150, 0]
    with pytest.raises(Refused):
        reserve(51, 3200)
    reserve(50, 3200)
    assert counted() == 3200


def test_an_agent_open_to_anyone_has_a_budget_that_dropping_the_cookie_does_not_escape():
    agent = agent_with(access="anyone")

    def visit(number, address="10.0.0.1"):
        return testing.finish(actions.send(access.Visitor(f"key{number}", address), "Hi", agent=agent.name))

    with FunctionModel(lambda request: "x" * 500_000):
        assert [visit(number).status for number in range(4)] == ["COMPLETED"] * 4
        with pytest.raises(Refused, match="used up"):
            visit(5)
        assert visit(6, "10.0.0.2").status == "COMPLETED"


class Unpaid(Policy):
    def admit(self, user, agent, scope):
        raise Refused("Your plan has ended.", reason="plan_ended")


def test_the_host_can_refuse_a_run_for_its_own_reason(configure, user):
    configure(POLICY=f"{__name__}.Unpaid")
    agent = agent_with()
    for start in (lambda: agent.enqueue("Go"), lambda: actions.send(user, "Go", agent=agent.name)):
        with pytest.raises(Refused) as refused:
            start()
        assert refused.value.reason == "plan_ended"
    assert not Message.objects.exists()
