import pytest
from pydantic import BaseModel

from agentenkit import Agent, Network, ToolError, ToolResult, actions, tool
from agentenkit.models import Message, Run
from agentenkit.parts import Text
from agentenkit.testing import ScriptedModel, approve, call, crash, finish, resume
from agentenkit.transitions import redactions
from agentenkit.transitions.change import lock_thread
from tests.support.engine import agent_with, results, said, transcript

pytestmark = pytest.mark.django_db


class Total(BaseModel):
    amount: int


@tool
def report(text: str):
    return ToolResult(text, final=True)


@tool
def total(amount: int | str):
    return ToolResult({"amount": amount}, final=True)


@tool(approval=True)
def pay():
    return "Paid."


def test_a_final_result_is_the_answer_and_the_next_turn_sees_it(user):
    with ScriptedModel(call("report", text="All is well."), "You're welcome.") as model:
        run = agent_with(report).run("Report", user=user)
        assert (run.status, run.text, len(model.requests)) == ("COMPLETED", "All is well.", 1)
        assert transcript(run.thread) == [("user", "Report"), ("assistant", "All is well.")]
        assert finish(actions.send(user, "Thanks", thread_id=run.thread_id)).text == "You're welcome."
    assert [turn.role for turn in model.requests[1].turns] == ["user", "assistant", "tool", "assistant", "user"]
    assert ("assistant", "All is well.") in said(model.requests[1])


@pytest.mark.parametrize(
    ("result", "text"),
    [(ToolResult("secret", display="Sent.", final=True), "Sent."), (ToolResult(None, final=True), "")],
)
def test_the_answer_is_what_people_may_see(result, text):
    with ScriptedModel(call("send")):
        run = agent_with(tool(lambda: result, name="send")).run("Go")
    assert (run.status, run.text) == ("COMPLETED", text)
    assert not Message.objects.filter(text__contains="secret").exists()


def test_the_other_calls_of_the_reply_finish_first(user):
    with ScriptedModel([call("report", text="One."), call("pay"), call("report", text="Two.")]):
        run = agent_with(report, pay).run("Go", user=user)
        assert run.status == Run.Status.WAITING
        assert approve(run, user).text == "One.\n\nTwo."
    assert {each.status for each in run.calls.all()} == {"done"}


@pytest.mark.parametrize("at", ["tool_committed", "output_starting"])
def test_a_crash_adds_no_model_call_and_no_second_answer(at):
    saved = []
    agent = agent_with(total, output_model=Total, on_output=lambda self, ctx, output: saved.append(output))
    with ScriptedModel(call("total", amount=5)):
        run = resume(crash(agent.enqueue("Sum"), at=at))
    assert [run.output] == saved == [Total(amount=5)]
    assert transcript(run.thread) == [("user", "Sum"), ("assistant", '{"amount":5}')]


def test_a_result_that_does_not_fit_the_output_model_goes_to_the_model(caplog):
    with ScriptedModel(call("total", amount="five"), '{"amount": 5}'):
        assert agent_with(total, output_model=Total).run("Sum").output == Total(amount=5)
    assert "does not fit the output_model" in caplog.text


def test_it_ends_a_network_without_routing_also_in_a_retry():
    member, errors = agent_with(report), [ToolError("Not yet.")]

    def on_output(self, ctx, output):
        if errors:
            raise errors.pop()

    network = agent_with(base=Network, agents=[member], on_output=on_output)
    with ScriptedModel(call("select_agent", name=member.name), call("report", text="Done.")):
        run = finish(network.enqueue("Go"))
        assert run.status == "FAILED"
        assert finish(run.retry()).text == "Done."
    assert transcript(run.thread) == [("user", "Go"), ("assistant", "Done.")]


def test_in_a_subagent_it_ends_only_the_subagent():
    helper = agent_with(report)
    with ScriptedModel(call(helper.name, task="Look"), call("report", text="Found."), "Here it is.") as model:
        assert agent_with(helper).run("Go").text == "Here it is."
    assert results(model.requests[2])[0].text == "Found."


def test_guards_see_it():
    class Masking(Agent):
        def after_model(self, ctx, reply):
            reply.parts = [Text("***") if isinstance(part, Text) else part for part in reply.parts]

    with ScriptedModel(call("report", text="4111")):
        assert agent_with(report, base=Masking).run("Go").text == "***"


def test_redacting_the_call_redacts_its_answer():
    with ScriptedModel(call("report", text="4111")):
        run = agent_with(report).run("Go")
    with lock_thread(run.thread_id) as change:
        redactions.redact(change, run.calls.get().message)
    assert (Run.objects.get().text, transcript(run.thread)) == ("", [("user", "Go")])
