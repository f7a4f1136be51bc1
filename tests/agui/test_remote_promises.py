"""A remote agent gets only what the guards let through, and is never made to act twice."""

import pytest

from agentenkit import Network, actions, testing
from agentenkit.agui.client import connection
from agentenkit.llm.types import Reply
from agentenkit.models import Thread, ToolCall
from agentenkit.testing import ScriptedModel, call
from tests.agui.test_remote import (
    DONE,
    FINISHED,
    STARTED,
    event,
    interrupted,
    outcome,
    remote,
    result,
    text,
    tool_call,
)
from tests.engine.test_guards import CARD, scrubbed, scrubbers
from tests.support.engine import agent_with

pytestmark = pytest.mark.django_db
BOOKS = [STARTED, tool_call("book"), result("Booked"), text("Done"), FINISHED]


@pytest.fixture
def other_worker(monkeypatch):
    """Call it after a crash: the next worker has none of the dead one's connections."""
    return lambda: monkeypatch.setattr("agentenkit.agui.client.model.resume", lambda token: connection.resume(""))


@pytest.mark.parametrize(("at", "skip"), [("model_answered", 0), ("answer_committed", 0), ("model_answered", 1)])
@pytest.mark.parametrize("idempotent", [False, True])
def test_after_a_crash_only_its_author_or_a_person_sends_the_request_again(user, other_worker, at, skip, idempotent):
    agent = remote(BOOKS, DONE, idempotent=idempotent)
    run = testing.crash(agent.enqueue("Hi", user=user), at=at, skip=skip)
    other_worker()
    run = testing.resume(run)
    if not idempotent:
        assert (run.error_code, len(agent.inputs)) == ("remote_broken", 1)
        run = testing.finish(actions.retry(user, run.thread_id))
    assert (run.text, len(agent.inputs)) == ("Done", 2)


def test_a_run_that_it_finished_is_not_asked_for_again_after_a_crash(user, other_worker):
    made = {"id": "c", "type": "function", "function": {"name": "book", "arguments": "{}"}}
    messages = [
        {"id": "m", "role": "assistant", "toolCalls": [made]},
        {"id": "r", "role": "tool", "toolCallId": "c", "content": "Booked"},
    ]
    agent = remote([STARTED, event("MESSAGES_SNAPSHOT", messages=messages), FINISHED], DONE)
    run = testing.crash(agent.enqueue("Hi", user=user), at="answer_committed")
    other_worker()
    assert (testing.resume(run).status, len(agent.inputs)) == ("COMPLETED", 1)


def test_an_approval_is_not_sent_twice_even_to_an_idempotent_one(user):
    agent = remote([STARTED, interrupted(reason="approval")], DONE, DONE, idempotent=True)
    testing.pending(run := outcome(agent, user)).respond(user)
    assert (testing.resume(testing.crash(run, at="model_answered")).status, len(agent.inputs)) == ("FAILED", 2)


def test_it_is_not_sent_the_message_again_for_a_title(user):
    agent = remote(BOOKS, BOOKS, model_titles=True)
    assert (outcome(agent, user).text, len(agent.inputs), Thread.objects.get().title) == ("Done", 1, "Hi")


def test_a_run_that_gives_nothing_can_be_retried(user):
    run = outcome(remote([STARTED, text(" "), FINISHED], DONE), user)
    assert (run.error_code, testing.finish(actions.retry(user, run.thread_id)).text) == ("empty_reply", "Done")


def test_a_run_that_gives_only_an_event_is_complete(user):
    assert outcome(remote([STARTED, event("CUSTOM", name="n", value=1), FINISHED]), user).status == "COMPLETED"


@scrubbers
def test_the_result_of_one_remotes_tool_is_scrubbed_for_another(user, scrubber):
    first = remote([STARTED, tool_call("look"), result(f"It is {CARD}"), text("Found"), FINISHED])
    second = remote(DONE)

    def route(self, ctx):
        return [first, second, None][ctx.turn_count]

    outcome(agent_with(base=Network, agents=[first, second], route=route, **scrubber), user)
    assert [each.content for each in second.inputs[0].messages if each.role == "tool"] == ["It is [card]"]


def test_an_unchanged_result_goes_back_as_it_came(user):
    agent = remote([STARTED, tool_call("look"), result('{"a":  1.0}'), text("Found"), FINISHED], DONE)
    outcome(agent, user, thread=outcome(agent, user).thread)
    assert [each.content for each in agent.inputs[1].messages if each.role == "tool"] == ['{"a":  1.0}']


@scrubbers
def test_a_persons_answer_and_reason_are_scrubbed(user, scrubber):
    agent = remote([STARTED, interrupted()], [STARTED, interrupted(id="j", reason="approval")], DONE, **scrubber)
    run = testing.answer(outcome(agent, user), user, {"answer": f"It is {CARD}"})
    testing.reject(run, user, reason=f"Not {CARD}")
    payloads = [given.resume[0].payload for given in agent.inputs[1:]]
    assert payloads == ["It is [card]", {"approved": False, "reason": "Not [card]"}]


def test_an_answer_that_a_guard_removes_is_sent_as_cancelled(user):
    agent = remote([STARTED, interrupted()], DONE, get_history=lambda self, ctx, turns: turns[:1])
    testing.answer(outcome(agent, user), user, {"answer": CARD})
    assert (agent.inputs[1].resume[0].status, agent.inputs[1].resume[0].payload) == ("cancelled", None)


def test_a_parents_guard_covers_it_without_breaking_its_run(user):
    child = remote([STARTED, tool_call("book"), result("Booked"), text(f"On {CARD}"), FINISHED])
    parent = agent_with(child, after_model=lambda self, ctx, reply: Reply(scrubbed(reply.parts)))
    with ScriptedModel(call(child.name, task="Book"), "Done"):
        outcome(parent, user)
    assert (ToolCall.objects.get(name=child.name).result, len(child.inputs)) == ("On [card]", 1)
