"""A deploy changes an agent's `state_model`."""

import pytest
from pydantic import BaseModel

from agentenkit import Refused, RunContext, actions, testing, tool
from agentenkit.models import Thread
from agentenkit.testing import FunctionModel, call
from tests.support.engine import agent_with

pytestmark = pytest.mark.django_db


class Old(BaseModel):
    items: list[str] = ["tea"]


class Retyped(BaseModel):
    items: dict[str, int]


class Renamed(BaseModel):
    counts: dict[str, int] = {}
    note: str = ""


@tool(idempotent=True)
def add(ctx: RunContext):
    if isinstance(ctx.state, Renamed):
        ctx.state.counts["tea"] += 1


@pytest.fixture(autouse=True)
def _model():
    with FunctionModel(lambda request: "Done" if request.turns[-1].role == "tool" else call("add")):
        yield


def say(user, agent, thread=None):
    return testing.finish(actions.send(user, "Go", agent=agent.name, thread_id=thread and thread.pk))


def rename(agent):
    agent.state_model = Renamed
    agent.upgrade_state = lambda self, state: {"counts": dict.fromkeys(state["items"], 1)}


def test_a_renamed_field_is_upgraded_once_and_again_after_an_edit(user):
    first = say(user, agent := agent_with(add, state_model=Old))
    rename(agent)
    say(user, agent, first.thread)
    say(user, agent, first.thread)
    assert Thread.objects.get().state["counts"] == {"tea": 3}
    question = first.messages.get(role="user")
    testing.finish(actions.send(user, "Again", thread_id=first.thread_id, edit_message_id=question.pk))
    assert Thread.objects.get().state == {"counts": {"tea": 2}, "note": ""}


@pytest.mark.parametrize("way", ["enqueue", "client"])
def test_a_write_from_outside_is_laid_over_the_upgraded_state(user, way):
    thread = say(user, agent := agent_with(add, state_model=Old, shared=["note"], writable=["note"])).thread
    rename(agent)
    if way == "enqueue":
        agent.enqueue("Go", thread=thread, state={"note": "Hi"})
    else:
        actions.set_state(user, thread.pk, value={"note": "Hi"})
    assert Thread.objects.get().state == {"counts": {"tea": 1}, "note": "Hi"}


def test_a_waiting_subagent_s_state_is_upgraded(user):
    helper = agent_with(tool(add.function, approval=True), state_model=Old, description="Helps.")
    with testing.ScriptedModel(call(helper.name, task="Go"), call("add"), "Helped", "Done"):
        run = say(user, agent_with(helper))
        rename(helper)
        assert testing.approve(run, user).text == "Done"
    assert run.descendants.get().state["counts"] == {"tea": 2}


@pytest.mark.parametrize("hook", [{}, {"upgrade_state": lambda self, state: 1 / 0}])
def test_without_a_hook_that_works_the_state_is_kept_and_everyone_is_told(user, caplog, hook):
    thread = say(user, agent := agent_with(add, state_model=Old, **hook)).thread
    agent.state_model = Retyped
    run = say(user, agent, thread)
    assert (run.error_code, Thread.objects.get().state) == ("state_outdated", {"items": ["tea"]})
    assert "start a new one" in run.error
    assert ("ZeroDivisionError" if hook else "items") in run.error_detail
    assert run.error_detail in caplog.text
    with pytest.raises(Refused, match="start a new one"):
        agent.enqueue("Go", thread=thread)

    agent.upgrade_state = lambda self, state: {"items": dict.fromkeys(state["items"], 1)}
    assert testing.finish(actions.retry(user, thread.pk)).text == "Done"


def test_on_run_end_hears_of_a_run_whose_state_is_outdated(user):
    ended = []
    agent = agent_with(add, state_model=Old, on_run_end=lambda self, ctx: ended.append((ctx.run.error_code, ctx.state)))
    thread = say(user, agent).thread
    agent.state_model = Retyped
    say(user, agent, thread)
    assert ended == [("", Old()), ("state_outdated", None)]
