import pytest
from pydantic import BaseModel, Field

from agentenkit import Refused, RunFailed, llm
from agentenkit.conf import config
from agentenkit.llm.types import ModelFailure, Request, Turn
from agentenkit.models import Pause
from agentenkit.parts import Reasoning, Text, text_of
from agentenkit.testing import FunctionModel, ScriptedModel, block_real_models, call, finish, say
from agentenkit.utils import background
from tests.llm.provider import complete
from tests.support.engine import agent_with


def request(text="Hello", alias="default"):
    return Request(config().models[alias], "", [Turn("user", [Text(text)])])


def test_steps_are_played_in_order_and_requests_are_kept():
    with ScriptedModel([say("Looking", reasoning="Hm"), call("find", tool=1)], say("Do", truncated=True)) as model:
        first, second = complete(request("One")), complete(request("Two"))
    assert first.parts[:2] == [Reasoning("Hm"), Text("Looking")]
    assert (first.parts[2].name, first.parts[2].arguments) == ("find", '{"tool":1}')
    assert (first.usage.input_tokens, first.usage.output_tokens, first.usage.reasoning_tokens) == (1, 5, 1)
    assert (first.truncated, second.truncated) == (False, True)
    assert [text_of(asked.turns[0].parts) for asked in model.requests] == ["One", "Two"]


def test_text_streams_word_by_word_until_a_failure():
    heard = []
    with ScriptedModel(["One two", ModelFailure("cut", "Gone")]), pytest.raises(ModelFailure, match="Gone"):
        background.submit(llm.complete(request(), lambda kind, text: heard.append(text))).result(30)
    assert heard == ["One ", "two"]


def test_several_pieces_of_reasoning_add_up_as_they_are_stored():
    with ScriptedModel([say(reasoning="One"), say("Hi", reasoning="Two")]):
        assert len(complete(request()).parts) == 3


def test_an_unused_step_fails_the_test():
    with pytest.raises(AssertionError, match=r"2 step\(s\), and the model was called 1"), ScriptedModel("One", "Two"):
        complete(request())


def test_an_unexpected_call_fails_the_test_although_its_error_was_caught():
    with pytest.raises(AssertionError, match="called 1"), ScriptedModel(), pytest.raises(ModelFailure):
        complete(request())


def test_a_mistake_in_a_step_is_raised_in_the_test_although_the_run_caught_it():
    def step(asked):
        assert not asked.turns, "Too many turns"

    with pytest.raises(AssertionError, match="Too many turns"), ScriptedModel(step), pytest.raises(ModelFailure):
        complete(request())


@pytest.mark.django_db
def test_a_run_that_the_kit_failed_gives_the_kits_reason():
    def step(asked):
        assert not asked.turns, "Too many turns"

    agent = agent_with()
    for kit, reason in [
        (ScriptedModel(), "called 1"),
        (ScriptedModel(step), "Too many"),
        (block_real_models(), "Real"),
    ]:
        with pytest.raises(AssertionError, match=reason), kit:
            agent.run("Hello")


@pytest.mark.django_db
def test_a_failure_that_was_scripted_stays_the_runs_own():
    with pytest.raises(RunFailed), block_real_models(), ScriptedModel(ModelFailure("quota", "Spent"), "Unused"):
        agent_with().run("Hello")


def test_a_script_does_not_hide_the_tests_own_error():
    with pytest.raises(KeyError), ScriptedModel("Unused"):
        raise KeyError


def test_it_stands_in_for_every_alias_and_keeps_the_prices(configure):
    configure(MODELS={"small": "openai:a", "large": {"MODEL": "openai:b", "PRICES": {"INPUT": 1, "OUTPUT": 2}}})
    with ScriptedModel() as model:
        assert [config().models[alias].model for alias in ("default", "small", "large")] == [model] * 3
        assert config().models["large"].prices.output == 2
    assert config().models["small"].model == "openai:a"


@pytest.mark.django_db
def test_it_stands_in_for_a_tenants_model_and_shows_which_was_asked(mock_model):
    tenant = {"MODEL": "openai-chat:tenant", "BASE_URL": mock_model.url, "API_KEY": "theirs"}
    agent = agent_with(get_model=lambda self, ctx: tenant)
    with block_real_models(), ScriptedModel("Scripted") as model:
        assert agent.run("Hello").text == "Scripted"
    assert model.requests[0].model.api_key.get_secret_value() == "theirs"
    assert agent.run("Hello").text == "You said: Hello"


def test_a_function_answers_every_request_and_each_call_has_its_own_id():
    step = call("find")
    with FunctionModel(lambda asked: [text_of(asked.turns[-1].parts).upper(), step]):
        first, second = complete(request("a")), complete(request("b"))
    assert (text_of(first.parts), text_of(second.parts)) == ("A", "B")
    assert first.parts[1].id != second.parts[1].id


def test_a_call_to_a_provider_fails_the_test_and_is_not_sent(mock_model):
    with pytest.raises(AssertionError, match="openai-chat:mock"), block_real_models(), pytest.raises(ModelFailure):
        complete(request("Blocked from leaving"))
    assert not mock_model.requests("Blocked from leaving")
    with block_real_models(), ScriptedModel("Fine"):
        assert text_of(complete(request()).parts) == "Fine"


@pytest.mark.django_db
def test_a_step_can_be_an_output():
    class Verdict(BaseModel):
        is_spam: bool = Field(alias="isSpam")

    with ScriptedModel(Verdict(isSpam=True)):
        assert agent_with(output_model=Verdict).run("Hello").output == Verdict(isSpam=True)


@pytest.mark.django_db
@pytest.mark.parametrize("models", [{"default": "anthropic:claude-sonnet-4-6"}, {}], ids=["listed", "none"])
def test_a_money_budget_does_not_stop_a_script(configure, models):
    configure(MODELS=models)
    agent = agent_with(budgets=[{"PER": "agent", "COST": 5}])
    with ScriptedModel("Hi"):
        step = finish(agent.enqueue("Hello")).steps.get()
    assert step.cost_micros == (step.input_tokens * 3 + step.output_tokens * 15 if models else 0)


@pytest.mark.django_db
def test_a_money_budget_is_used_up_at_the_real_models_prices(configure):
    configure(MODELS={"default": "anthropic:claude-sonnet-4-6"})
    with ScriptedModel(), pytest.raises(Refused, match="used up"):
        agent_with(budgets=[{"PER": "agent", "COST": "0.01"}]).run("Hello")


@pytest.mark.django_db
def test_a_run_that_fails_before_it_calls_the_model_shows_its_cause():
    agent = agent_with(get_instructions=lambda self, ctx: 1 / 0)
    with pytest.raises(AssertionError, match=r"(?s)failed with error.*ZeroDivisionError"), ScriptedModel("Unused"):
        finish(agent.enqueue("Hello"))


@pytest.mark.django_db
def test_a_run_that_a_pause_holds_shows_its_cause():
    agent = agent_with()
    Pause.objects.create(kind=Pause.Kind.AGENT, name=agent.name)
    with pytest.raises(AssertionError, match="held: Waiting to be resumed"), ScriptedModel("Unused"):
        finish(agent.enqueue("Hello"))


@pytest.mark.django_db
def test_an_unknown_price_under_a_money_budget_is_named_as_the_cause():
    agent = agent_with(budgets=[{"PER": "agent", "COST": 5}])
    with pytest.raises(AssertionError, match="no known price"), ScriptedModel("Unused"):
        finish(agent.enqueue("Hello"))


@pytest.mark.django_db
@pytest.mark.parametrize("code", ["unavailable", "rate_limited"])
@pytest.mark.parametrize("where", ["root", "subagent", "tenant"])
def test_finish_skips_the_waits_of_a_run_that_backs_off(code, where):
    helper = agent_with(description="Helps.")
    tenant = {"get_model": lambda self, ctx: {"MODEL": "openai-chat:tenant", "API_KEY": "theirs"}}
    agent = agent_with(helper, **tenant if where == "tenant" else {})
    steps = [ModelFailure(code, "Down", retry_after=200)] * 5 + ["Done"]
    with ScriptedModel(*[call(helper.name, task="Help"), *steps, "Done"] if where == "subagent" else steps):
        assert finish(agent.enqueue("Hello")).text == "Done"


@pytest.mark.django_db
def test_finish_ends_a_run_whose_model_stays_down():
    with FunctionModel(lambda asked: ModelFailure("unavailable", "Down", retry_after=600)):
        assert finish(agent_with().enqueue("Hello")).error_code == "model_unavailable"
