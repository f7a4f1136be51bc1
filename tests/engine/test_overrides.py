from contextlib import contextmanager

import pytest

from agentenkit import Network, actions, signals, testing, tool
from agentenkit.testing import ScriptedModel, call
from tests.support.engine import agent_with

pytestmark = pytest.mark.django_db


@contextmanager
def overriding(by_agent):
    asked = []

    def choose(names, **kwargs):
        asked.append(names)
        return {name: {"version": "v"} | by_agent[name] for name in names & by_agent.keys()}

    signals.choose_overrides.connect(choose)
    try:
        yield asked
    finally:
        signals.choose_overrides.disconnect(choose)


@pytest.mark.parametrize(
    ("hook", "sent"),
    [
        (lambda self, ctx: self.instructions, "New {0} \\1"),
        (lambda self, ctx: f"Before. {self.instructions} After.", "Before. New {0} \\1 After."),
        (lambda self, ctx: self.instructions.format(name="Ada").upper(), "New {0} \\1"),
        (lambda self, ctx: "Its own.", "Its own.\n\nNew {0} \\1"),
    ],
)
def test_the_instructions_replace_the_attribute_and_stay_text(hook, sent):
    agent = agent_with(instructions="Greet\n{name}.", get_instructions=hook)
    with overriding({agent.name: {"instructions": "New {0} \\1"}}), ScriptedModel("Hi") as model:
        run = agent.run("Go")
    assert (model.requests[0].instructions, run.versions) == (sent, {agent.name: "v"})


def test_a_run_asks_once_and_keeps_the_answer_across_a_crash_and_a_wait(user):
    agent = agent_with(tool(lambda: "Done", name="act", approval=True), instructions="Code")
    chosen = {agent.name: {"instructions": "First"}}
    with overriding(chosen) as asked, ScriptedModel(call("act"), "Finished") as model:
        run = testing.crash(agent.enqueue("Go", user=user), at="claimed")
        chosen[agent.name] = {"instructions": "Second"}
        testing.approve(testing.resume(run), user)
    assert ([request.instructions for request in model.requests], len(asked)) == (["First", "First"], 1)


def test_members_routers_and_subagents_each_get_their_own():
    helper = agent_with(instructions="Code", description="Helps")
    member = agent_with(helper, instructions="Code")
    network = agent_with(base=Network, agents=[member])
    chosen = {each.name: {"instructions": each.name} for each in (network, member, helper)}
    steps = [call("select_agent", name=member.name), call(helper.name, task="Help"), "Helped", "Hi", call("done")]
    with overriding(chosen), ScriptedModel(*steps) as model:
        network.run("Go")
    firsts = [request.instructions.split()[0] for request in model.requests]
    assert firsts == [network.name, member.name, helper.name, member.name, network.name]


def test_a_tenants_model_and_a_clients_choice_come_first(user, configure):
    configure(MODELS={alias: {"MODEL": "openai:x", "OPTIONS": {"seed": n}} for n, alias in enumerate(["default", "b"])})
    agent = agent_with(models=["b"])
    tenant = agent_with(get_model=lambda self, ctx: {"MODEL": "openai:x", "API_KEY": "k", "OPTIONS": {"seed": 2}})
    with overriding({each.name: {"model": "b"} for each in (agent, tenant)}), ScriptedModel("1", "2", "3") as model:
        agent.run("Go")
        testing.finish(actions.send(user, "Go", agent=agent.name, model="default"))
        tenant.run("Go")
    assert [request.model.options["seed"] for request in model.requests] == [1, 0, 2]


def test_a_receiver_that_raises_fails_the_run():
    agent = agent_with()
    with overriding({agent.name: None}):
        run = testing.finish(agent.enqueue("Go"))
    assert (run.status, run.error_code) == ("FAILED", "error")
