"""Edit and Regenerate."""

import pytest
from pydantic import BaseModel

from agentenkit import RunContext, actions, feed, testing, tool
from agentenkit.actions import moderation
from agentenkit.testing import ScriptedModel, call
from tests.support.engine import agent_with, said, transcript
from tests.support.users import make_user

pytestmark = pytest.mark.django_db
both_ways = pytest.mark.parametrize("way", ["edit", "regenerate"])


class Desk(BaseModel):
    draft: str = ""
    total: int = 0


@tool(atomic=True)
def pay_back(ctx: RunContext, amount: int):
    ctx.state.total += amount


@tool(idempotent=True)
def find_order(number: int):
    return "shipped"


@tool(idempotent=True)
def write(ctx: RunContext, text: str):
    ctx.state.draft = text


@pytest.fixture
def agent():
    return agent_with(pay_back, find_order, write, state_model=Desk, shared=["draft"], writable=["draft"])


def go_back(way, thread, text="Question", at=-1):
    if way == "regenerate":
        return testing.finish(actions.regenerate(thread.user, thread.pk))
    asked = list(thread.messages.filter(role="user", superseded=False).order_by("seq"))[at]
    return testing.finish(actions.send(thread.user, text, thread_id=thread.pk, edit_message_id=asked.pk))


def notes(thread):
    return [entry.text for entry in feed.snapshot(thread.user, thread.pk).page.entries if entry.role == "system"]


@both_ways
def test_the_question_comes_last_and_the_page_tells_of_each_effect_once(agent, user, way):
    find = call("find_order", number=1003)
    with ScriptedModel(find, "A", find, call("pay_back", amount=5), "B", find, "C", "D", "E") as model:
        thread = agent.run("Question", user=user).thread
        go_back(way, thread)
        assert notes(thread) == []
        go_back(way, thread)
        go_back(way, thread)
        agent.run("Next", user=user, thread=thread)
    assert notes(thread) == ["This was already done, and stays done: Pay back."]
    assert [said(model.requests[at])[-1] for at in (2, 5, 7)] == [("user", "Question")] * 3
    assert 'pay_back {"amount":5} ran' in str(said(model.requests[7]))
    assert said(model.requests[8])[:-2] == said(model.requests[7])


@both_ways
def test_an_operators_reply_stays(agent, user, way):
    with ScriptedModel("A", "B", "C") as model:
        thread = agent.run("Question", user=user).thread
        moderation.reply(make_user(is_staff=True, is_superuser=True), thread.pk, "From a person")
        go_back(way, thread)
        go_back(way, thread)
    assert ("operator", "From a person") in transcript(thread)
    *earlier, last = said(model.requests[2])
    assert ("From a person" in str(earlier), last, notes(thread)) == (True, ("user", "Question"), [])


@both_ways
def test_a_draft_that_was_saved_by_hand_stays(agent, user, way):
    with ScriptedModel(
        [call("write", text="Model's"), call("pay_back", amount=5)], "A", call("write", text="Again"), "B", "C"
    ):
        thread = agent.run("Question", user=user).thread
        actions.set_state(user, thread.pk, value={"draft": "Mine"})
        run = go_back(way, thread)
        assert (run.state, run.thread.state["draft"]) == ({"draft": "Mine", "total": 0}, "Again")
        assert go_back("edit", thread).thread.state == {"draft": "Mine", "total": 0}


@pytest.mark.parametrize("model_titles", [False, True])
def test_the_title_follows_the_first_message_unless_a_person_chose_it(user, model_titles):
    def answer(request):
        return f"On {said(request)[-1][1]}"

    with testing.FunctionModel(answer):
        agent = agent_with(model_titles=model_titles)
        thread = agent.run("Old", user=user).thread
        assert go_back("edit", thread, "New").thread.title == "On " * model_titles + "New"
        agent.run("Second", user=user, thread=thread)
        assert go_back("edit", thread, "Other").thread.title == "On " * model_titles + "New"
        actions.rename_thread(user, thread.pk, "Mine")
        assert go_back("edit", thread, "Newer", at=0).thread.title == "Mine"
