import pytest

from agentenkit import Policy, Refused, RunFailed, access, actions, testing
from agentenkit.models import Counter, Message, Run, Step
from agentenkit.testing import FunctionModel, ScriptedModel, call, say
from tests.support.engine import agent_with, in_thread
from tests.support.users import make_user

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
    assert Counter.objects.get().used == spent() <= 3000


def test_a_budgeted_call_has_its_output_capped(configure):
    configure(BUDGETS=[{"PER": "site", "TOKENS": 10**6}])
    with ScriptedModel("Hi") as model:
        agent_with().run("Go")
    assert model.requests[0].options == {"max_tokens": 4096}


def test_a_crash_gives_the_reservation_back(configure):
    configure(BUDGETS=[{"PER": "site", "TOKENS": 10**6}])
    run = testing.crash(agent_with().enqueue("Go"), at="model_started")
    assert Counter.objects.get().used > 4096
    testing.recover(run)
    assert Counter.objects.get().used == spent() < 100


@pytest.mark.django_db(transaction=True)
def test_fifty_runs_at_once_cannot_overspend(configure):
    configure(MODELS=PRICED, BUDGETS=[{"PER": "site", "TOKENS": 1000}])
    agent = agent_with()
    with FunctionModel(lambda request: say(LONG, delay=0.3)):
        queued = [agent.enqueue("Go") for _ in range(50)]
        ended = [each.result(120) for each in [in_thread(testing.finish, run) for run in queued]]
    assert {run.error_code for run in ended} == {"", "billing"}
    assert Counter.objects.get().used == spent() <= 1000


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
