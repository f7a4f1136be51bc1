"""A reply that is empty or cut off is never taken for a whole answer."""

import pytest
from pydantic import BaseModel, RootModel

from agentenkit import Network, RunFailed, actions, feed, testing, tool
from agentenkit.engine.compaction import INSTRUCTIONS
from agentenkit.llm.types import ModelFailure, Reply
from agentenkit.models import Step, Thread, ToolCall
from agentenkit.parts import Text
from agentenkit.testing import FunctionModel, ScriptedModel, call, say
from tests.support.engine import agent_with, results, said, transcript

pytestmark = pytest.mark.django_db
CUT = say("It is safe to", truncated=True)
MARKED = "It is safe to\n\n[This answer was cut off before its end.]"
NOTHING = ["", " \n", "\u200b", say(reasoning="Hmm"), say(truncated=True), say(reasoning="Hmm", truncated=True)]


def in_order(*members, **attributes):
    def route(self, ctx):
        self.heard.append(ctx.last_result and ctx.last_result.text)
        return members[ctx.turn_count] if ctx.turn_count < len(members) else None

    return agent_with(base=Network, agents=members, route=route, heard=[], **attributes)


def retried(user, run):
    return testing.finish(actions.retry(user, run.thread_id))


@pytest.mark.parametrize("nothing", NOTHING)
@pytest.mark.parametrize("in_network", [False, True])
@pytest.mark.parametrize("after_tool", [False, True])
def test_an_empty_reply_fails_the_run_and_retry_asks_again(user, nothing, in_network, after_tool):
    paid = []
    agent = agent_with(tool(lambda: paid.append(1), name="pay"))
    agent = in_order(agent) if in_network else agent
    with ScriptedModel(*[["Paying.", call("pay")]] * after_tool, nothing, nothing, "Paid") as model:
        with pytest.raises(RunFailed) as failed:
            agent.run("Pay", user=user)
        assert failed.value.reason == "empty_reply"
        assert feed.snapshot(user, failed.value.run.thread_id).status.phase == "failed"
        assert retried(user, failed.value.run).error_code == "empty_reply"
        assert retried(user, failed.value.run).text == "Paid"
    assert len(paid) == after_tool
    assert "was empty" in said(model.requests[-1])[-1][1]
    assert not Step.objects.filter(kind="answer", input_tokens=0).exists()


@pytest.mark.parametrize(
    ("reply", "guard"),
    [("", lambda reply: Reply([*reply.parts, Text("This is not advice.")])), ("Secret", lambda reply: Reply([]))],
)
def test_a_guard_neither_hides_an_empty_reply_nor_makes_one_unnoticed(reply, guard):
    with ScriptedModel(reply), pytest.raises(RunFailed, match="no answer"):
        agent_with(after_model=lambda self, ctx, reply: guard(reply)).run("Go")


def test_an_agent_may_allow_empty_replies_but_not_cut_off_ones():
    agent = agent_with(allow_empty=True)
    with ScriptedModel("", "", say(truncated=True)):
        assert agent.run("Go").status == in_order(agent).run("Go").status == "COMPLETED"
        with pytest.raises(RunFailed, match="cut off"):
            agent.run("Go")


def test_a_member_may_hand_over_with_a_tool_and_no_word():
    desk = in_order(agent_with(tool(lambda: 1, name="pass_on")), agent_with())
    with ScriptedModel(call("pass_on"), "", "Hello"):
        assert desk.run("Go").text == "Hello"
    assert desk.heard == [None, "", "Hello"]


def test_a_member_of_an_inner_network_may_hand_over_with_a_tool_and_no_word():
    desk = in_order(in_order(agent_with(tool(lambda: 1, name="pass_on"))), agent_with())
    with ScriptedModel(call("pass_on"), "", "Hello"):
        assert desk.run("Hi").text == "Hello"


def test_a_subagent_that_says_nothing_gives_its_parent_an_error():
    child = agent_with()
    with ScriptedModel(call(child.name, task="Look"), "", "Sorry") as model:
        agent_with(child).run("Go")
    assert results(model.requests[2])[0].failed


@pytest.mark.parametrize("hooks", [{}, {"after_model": lambda self, ctx, reply: Reply(reply.parts)}])
def test_a_cut_off_answer_is_marked_for_the_caller_and_the_next_turn(user, hooks):
    agent = agent_with(**hooks)
    with ScriptedModel(CUT, "eat") as model:
        run = agent.run("Go", user=user)
        assert not agent.run("Go on", user=user, thread=run.thread).truncated
    assert (run.status, run.text, run.truncated) == ("COMPLETED", MARKED, True)
    assert "".join(text for role, text in said(model.requests[1]) if role == "assistant") == MARKED
    assert transcript(run.thread)[1] == ("assistant", "It is safe to")


def test_a_cut_off_answer_is_marked_for_a_parent():
    child = agent_with()
    with ScriptedModel(call(child.name, task="Look"), CUT, "Unsure") as model:
        agent_with(child).run("Go")
    assert results(model.requests[2])[0].text == MARKED


def test_a_cut_off_answer_is_marked_for_the_router_and_the_next_agent():
    desk = in_order(agent_with(), agent_with())
    with ScriptedModel(CUT, CUT) as model:
        assert desk.run("Go").text == MARKED
    assert desk.heard == [None, MARKED, MARKED]
    assert "cut off" in said(model.requests[1])[2][1]


def test_a_cut_off_routing_decision_is_no_decision(user):
    member = agent_with()
    with ScriptedModel(member.name, "Hello", say(reasoning="Hmm", truncated=True), call("done")):
        run = testing.finish(agent_with(base=Network, agents=[member]).enqueue("Go", user=user))
        assert (run.error_code, retried(user, run).text) == ("empty_reply", "Hello")


@pytest.mark.parametrize("in_network", [False, True])
def test_cut_off_output_is_asked_for_again_even_if_it_is_valid(in_network):
    attributes = {"output_model": RootModel[int]}
    agent = in_order(agent_with(), **attributes) if in_network else agent_with(**attributes)
    with ScriptedModel(say("12", truncated=True), "1234"):
        assert agent.run("Go").output.root == 1234


def test_empty_output_is_asked_for_again():
    class Count(BaseModel):
        count: int

    with ScriptedModel("", '{"count": 1}'):
        assert agent_with(output_model=Count).run("Go").output.count == 1


def test_a_cut_off_title_is_not_stored():
    with ScriptedModel("Hi", CUT):
        agent_with(model_titles=True).run("Hello")
    assert Thread.objects.get().title == "Hello"


@pytest.mark.parametrize(
    ("second", "fits", "stored"), [("Short", True, "Short"), (CUT, True, ""), (CUT, False, MARKED)]
)
def test_a_cut_off_summary_is_never_stored_as_whole(user, configure, second, fits, stored):
    configure(MODELS={"default": {"MODEL": "openai:any", "CONTEXT_TOKENS": 2000 if fits else 100_000}})
    agent = agent_with()
    thread = agent.import_history([{"role": role, "text": "word " * 40} for role in ("user", "assistant") * 16])

    def model(request):
        if request.instructions == INSTRUCTIONS:
            return second if "words at most" in said(request)[-1][1] else CUT
        return "Fine" if fits or len(request.turns) < 30 else ModelFailure("context_length", "full")

    with FunctionModel(model):
        assert agent.run("Go", thread=thread).text == "Fine"
    assert Thread.objects.get().summary == stored


def test_calls_past_the_limit_are_refused_in_words():
    ran = []
    with ScriptedModel([call("pay")] * 131, "Done") as model:
        agent_with(tool(lambda: ran.append(1), name="pay")).run("Go")
    refusal = results(model.requests[1])[-1]
    assert (len(ran), refusal.failed, "131 calls" in refusal.text) == (128, True, True)
    assert ToolCall.objects.get(status="failed").shown_result == {"error": refusal.text}
