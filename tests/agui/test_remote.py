"""`RemoteAgent` in process, on streams written for each rule of the protocol."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

import pytest
from ag_ui import core
from django.core.exceptions import ImproperlyConfigured

from agentenkit import Refused, actions, testing
from agentenkit.agui import RemoteAgent
from agentenkit.agui.client import connection
from agentenkit.agui.client.messages import messages_of
from agentenkit.llm.types import Turn
from agentenkit.models import Thread, ToolCall
from agentenkit.parts import Reasoning, Text
from tests.agents.api import Notes, echo
from tests.support.engine import agent_with


def event(type, **fields):
    return {"type": type, **fields}


def finished(**fields):
    return event("RUN_FINISHED", threadId="t", runId="r", **fields)


def interrupted(**fields):
    return finished(outcome={"type": "interrupt", "interrupts": [{"id": "i", "reason": "input_required", **fields}]})


def text(delta, id="m", **fields):
    return event("TEXT_MESSAGE_CHUNK", messageId=id, delta=delta, **fields)


def tool_call(name, arguments="{}", id="c"):
    return event("TOOL_CALL_CHUNK", toolCallId=id, toolCallName=name, delta=arguments)


def result(content, id="c"):
    return event("TOOL_CALL_RESULT", messageId=f"{id}-r", toolCallId=id, content=content)


STARTED, FINISHED = event("RUN_STARTED", threadId="t", runId="r"), finished()
OPEN = event("TEXT_MESSAGE_START", messageId="m")
DONE = [STARTED, text("Done", "last"), FINISHED]


def remote(*streams, tools=(), **attributes):
    """Each input gets the next stream, and is kept in `inputs`."""

    async def run_agent(self, input, headers):
        self.inputs.append(input)
        for each in streams[len(self.inputs) - 1]:
            yield await each() if callable(each) else each

    return agent_with(*tools, base=RemoteAgent, run_agent=run_agent, inputs=[], **attributes)


def outcome(agent, user, **options):
    return testing.finish(agent.enqueue("Hi", user=user, **options))


@pytest.mark.parametrize(
    ("stream", "answer"),
    [
        ([text("a"), event("RAW", event={}), event("TEXT_MESSAGE_CHUNK", delta="b"), text("c", "n")], "ab\n\nc"),
        ([text("a"), text("b", "n"), text("c")], "ac\n\nb"),
        ([event("FROM_THE_FUTURE"), text("a", colour="red")], "a"),
        ([core.TextMessageChunkEvent(message_id="m", delta="a\x00")], "a\ufffd"),
        ([text("inner", "n", subagentRunId="s"), text("a"), text("aside", "o", role="user")], "a"),
        ([text("a"), event("MESSAGES_SNAPSHOT", messages=[{"id": "n", "role": "assistant", "content": "b"}])], "b"),
        ([event("RUN_ERROR", message="An earlier run"), STARTED, text("a")], "a"),
    ],
)
def test_a_stream_that_keeps_the_protocol_gives_its_answer(user, stream, answer):
    assert outcome(remote([STARTED, *stream, finished(outcome={"type": "future"})]), user).text == answer


@pytest.mark.parametrize(
    ("stream", "detail"),
    [
        ([OPEN], "before RUN_STARTED"),
        ([STARTED, STARTED], "after RUN_STARTED"),
        ([*DONE, OPEN], "after RUN_FINISHED"),
        ([STARTED, OPEN, FINISHED], "'m' was open"),
        ([STARTED, OPEN, OPEN], "second time"),
        ([STARTED, event("TEXT_MESSAGE_CONTENT", messageId="m", delta="a")], "not open"),
        ([STARTED, OPEN, event("TEXT_MESSAGE_END", messageId="m", subagentRunId="s")], "another subagent"),
        ([STARTED, event("STEP_FINISHED", stepName="s")], "not open"),
        ([STARTED, event("SUBAGENT_STARTED", subagentRunId="s", name="n"), FINISHED], "'s' was open"),
        ([STARTED, event("TEXT_MESSAGE_START", messageId=5)], "messageId"),
        ([STARTED, text("a"), text("b", role="user")], "contradicts"),
        ([STARTED, text("a"), event("CUSTOM", name="n", value=1), text("b", None)], "malformed"),
        ([STARTED, tool_call(None)], "malformed"),
        ([STARTED, text("a", subagentRunId="1"), text("a", "n", subagentRunId="2"), text("b", None)], "which subagent"),
        ([STARTED, "words"], "object with a type"),
        ([STARTED, *(text("a", str(number)) for number in range(1001))], "1000"),
        ([STARTED, event("STATE_SNAPSHOT", snapshot="x" * 2**21)], "Its state"),
        (
            [
                STARTED,
                *(event("STATE_DELTA", delta=[{"op": "add", "path": f"/{n}", "value": "x" * 2**19}]) for n in "abc"),
            ],
            "state has",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_stream_that_breaks_the_protocol_fails_the_run(user, stream, detail):
    run = outcome(remote(stream), user)
    assert (run.status, run.error_code) == ("FAILED", "remote_protocol")
    assert detail in run.error_detail


@pytest.mark.parametrize(
    ("stream", "code"),
    [
        ([], "remote_broken"),
        ([STARTED, text("Half"), tool_call("echo", '{"text": "a"}')], "remote_broken"),
        ([STARTED, lambda: asyncio.sleep(60)], "remote_broken"),
        ([event("RUN_ERROR", message="private-detail")], "remote_error"),
        ([*DONE, event("RUN_ERROR", message="private-detail")], "remote_error"),
        ([STARTED, finished(outcome={"type": "cancelled"})], "remote_cancelled"),
    ],
)
def test_a_run_that_does_not_finish_is_never_completed_or_sent_again(user, configure, stream, code):
    configure(STALL_SECONDS=0.5)
    agent = remote(stream, tools=[echo])
    run = outcome(agent, user)
    assert (run.status, run.error_code, len(agent.inputs)) == ("FAILED", code, 1)
    assert "private" not in run.error
    assert not ToolCall.objects.exists()


def test_a_run_that_never_falls_silent_still_ends(user, monkeypatch):
    monkeypatch.setattr(connection, "MAX_SECONDS", 0.05)
    run = outcome(remote([STARTED, *[lambda: asyncio.sleep(0.01, event("RAW", event={}))] * 100, FINISHED]), user)
    assert (run.error_code, run.error_detail) == (
        "remote_broken",
        "The remote agent had not finished after 0.05 seconds.",
    )


def test_an_unknown_event_is_logged_once_for_a_stream(user, caplog):
    outcome(remote([STARTED, *[event("FROM_THE_FUTURE")] * 3, FINISHED]), user)
    assert caplog.text.count("FROM_THE_FUTURE") == 1


def test_a_models_reasoning_and_ids_are_not_sent_to_it():
    own = {"id": "content", "provider_name": "ollama"}
    sent = messages_of([Turn("assistant", [Reasoning("Private", own), Text("Hi", own)])] * 2, set())
    assert [each.content for each in sent] == ["Hi", "Hi"]
    assert sent[0].id != sent[1].id


@pytest.mark.parametrize("reason", ["approval", "input_required"])
@pytest.mark.parametrize("readable", [True, False])
def test_a_card_lasts_no_longer_than_its_interrupt(user, reason, readable):
    expiry = (datetime.now(UTC) + timedelta(hours=1)).isoformat() if readable else "soon"
    card = testing.pending(outcome(remote([STARTED, interrupted(reason=reason, expiresAt=expiry)]), user))
    assert round((card.expires_at - card.created_at) / timedelta(hours=1)) == (1 if readable else 24)


def test_an_answer_is_not_sent_once_its_interrupt_has_expired(user, monkeypatch):
    expiry = datetime.now(UTC) + timedelta(hours=1)
    agent = remote([STARTED, interrupted(reason="approval", expiresAt=expiry.isoformat())], DONE)
    run = outcome(agent, user)
    monkeypatch.setattr(time, "time", expiry.timestamp)
    testing.approve(run, user)
    assert agent.inputs[1].resume[0].status == "cancelled"


def test_what_it_did_before_its_stream_broke_is_kept_for_the_retry(user):
    agent = remote([STARTED, tool_call("book"), result("Booked"), text("Half")], DONE)
    run = outcome(agent, user)
    assert (run.error_code, ToolCall.objects.get().result) == ("remote_broken", "Booked")
    assert testing.finish(actions.retry(user, run.thread_id)).text == "Done"
    assert [(each.role, each.content) for each in agent.inputs[1].messages[1:]] == [
        ("assistant", None),
        ("tool", "Booked"),
    ]


def test_a_call_that_it_ran_itself_never_runs_a_tool_of_ours(user):
    made = {"id": "c", "type": "function", "function": {"name": "echo", "arguments": '{"text": "ours"}'}}
    messages = [
        {"id": "m", "role": "assistant", "toolCalls": [made]},
        {"id": "r", "role": "tool", "toolCallId": "c", "content": "theirs"},
    ]
    agent = remote([STARTED, event("MESSAGES_SNAPSHOT", messages=messages), FINISHED], tools=[echo])
    assert (outcome(agent, user).status, ToolCall.objects.get().result, len(agent.inputs)) == ("COMPLETED", "theirs", 1)


@pytest.mark.parametrize(
    ("schema", "answer", "payload"),
    [
        (None, {"answer": "Oslo"}, "Oslo"),
        ({"enum": [1, 2]}, {"answer": "2"}, 2),
        ({"type": "array"}, {"answer": "[1]"}, [1]),
        (
            {"properties": {"seats": {"type": "integer"}, "vip": {"type": "boolean"}, "note": {"type": "string"}}},
            {"seats": "3"},
            {"seats": 3, "vip": False},
        ),
    ],
)
def test_an_interrupt_that_asks_is_a_question_with_a_form(user, schema, answer, payload):
    agent = remote([STARTED, tool_call("book"), interrupted(message="Which?", responseSchema=schema)], DONE)
    run = outcome(agent, user)
    assert testing.pending(run).wait["question"] == "Which?"
    assert testing.answer(run, user, answer).text == "Done"
    (entry,) = agent.inputs[1].resume
    assert (entry.interrupt_id, entry.status, entry.payload) == ("i", "resolved", payload)
    assert [each.role for each in agent.inputs[1].messages] == ["user", "assistant"]


def test_arguments_are_not_edited_where_the_remote_would_not_take_them(user):
    asks = interrupted(toolCallId="c", responseSchema={"type": "boolean"})
    agent = remote([STARTED, tool_call("pay", '{"amount": 5}'), asks], DONE)
    run = outcome(agent, user)
    with pytest.raises(Refused, match="cannot be changed"):
        testing.approve(run, user, arguments={"amount": 6})
    testing.approve(run, user)
    assert agent.inputs[1].resume[0].payload is True


def test_only_shared_state_travels_and_a_patch_that_does_not_apply_changes_nothing(user):
    def replace(path, value):
        return {"op": "replace", "path": path, "value": value}

    changes = [
        event("STATE_SNAPSHOT", snapshot={"draft": "one", "status": "new", "secret": "theirs", "own": 1}),
        event("STATE_DELTA", delta=[replace("/draft", "two"), {"op": "future", "path": ""}]),
        event("STATE_DELTA", delta=[replace("/draft", "three"), replace("/none", 1)]),
    ]
    agent = remote([STARTED, *changes, FINISHED], DONE, state_model=Notes, shared=["draft", "status"])
    run = outcome(agent, user)
    assert agent.inputs[0].state == {"draft": "", "status": "new"}
    assert Thread.objects.get().state == {"draft": "two", "status": "new", "secret": "private-state"}
    outcome(agent, user, thread=run.thread)
    assert agent.inputs[1].state == {"draft": "two", "status": "new", "secret": "theirs", "own": 1}


def test_encrypted_reasoning_goes_back_unchanged_and_usage_is_counted(user):
    thought = event("REASONING_MESSAGE_CHUNK", messageId="th", delta="Hmm")
    sealed = event("REASONING_ENCRYPTED_VALUE", subtype="message", entityId="th", encryptedValue="xyz")
    agent = remote([STARTED, thought, sealed, text("a"), finished(usage=[{"inputTokens": 7, "outputTokens": 2}])], DONE)
    outcome(agent, user)
    thread = Thread.objects.get()
    assert (thread.input_tokens, thread.output_tokens) == (7, 2)
    outcome(agent, user, thread=thread)
    first, reasoning, answer, second = agent.inputs[1].messages
    assert (reasoning.id, reasoning.encrypted_value, answer.id) == ("th", "xyz", "m")
    assert first.id != second.id


def test_a_remote_agent_with_nowhere_to_run_is_a_mistake():
    with pytest.raises(ImproperlyConfigured, match="url"):
        agent_with(base=RemoteAgent)


def delegated(*events, name="s", **end):
    ending = event("SUBAGENT_ERROR" if "message" in end else "SUBAGENT_FINISHED", subagentRunId=name, **end)
    return [event("SUBAGENT_STARTED", subagentRunId=name, name="writer"), *events, ending]


def snapshot(*messages):
    return event("MESSAGES_SNAPSHOT", messages=[{"role": "assistant", **each} for each in messages])


INNER = text("Inner", "n", subagentRunId="s")
RESTATED = {"id": "n", "content": "Inner", "subagentRunId": "s"}


@pytest.mark.parametrize(
    ("stream", "said"),
    [
        ([*delegated(INNER), FINISHED], ["Inner"]),
        ([text("Asking"), *delegated(INNER), FINISHED], ["Asking\n\nInner"]),
        ([tool_call("task"), *delegated(INNER), result("ok"), FINISHED], ["", "Inner"]),
        ([tool_call("task"), *delegated(INNER), result("ok"), text("Own"), FINISHED], ["", "Own"]),
        ([*delegated(INNER, result="Again"), finished(result="Again")], ["Inner"]),
        ([*delegated(result="Returned"), FINISHED], ["Returned"]),
        ([finished(result={"total": 5})], ['{"total":5}']),
        ([text("Own"), *delegated(result=5), finished(result=5)], ["Own"]),
        ([snapshot(RESTATED), FINISHED], ["Inner"]),
        ([*delegated(INNER), snapshot(RESTATED, {"id": "o", "content": "Own"}), FINISHED], ["Own"]),
        (
            [text("Asking"), *delegated(INNER), snapshot({"id": "m", "content": "Asking"}), FINISHED],
            ["Asking\n\nInner"],
        ),
        ([snapshot({"id": "m", "content": "Own"}, RESTATED | {"role": "user"}), FINISHED], ["Own"]),
        ([*delegated(message="Broke"), text("Own"), FINISHED], ["Own"]),
    ],
)
def test_an_answer_may_come_from_a_subagent_or_as_a_result(user, stream, said):
    run = outcome(remote([STARTED, *stream]), user)
    assert (run.status, run.text) == ("COMPLETED", said[-1])
    assert [each.text for each in run.messages.filter(role="assistant").order_by("seq")] == said


def test_a_run_whose_only_subagent_failed_does_not_complete_empty(user):
    run = outcome(remote([STARTED, tool_call("task"), *delegated(message="Broke"), result(""), FINISHED]), user)
    assert (run.error_code, run.error_detail) == ("remote_error", "SUBAGENT_ERROR: Broke")


@pytest.mark.parametrize("words", [[text("So far")], delegated(text("So far", subagentRunId="s"))])
@pytest.mark.parametrize(
    ("end", "code"),
    [
        ([finished(outcome={"type": "cancelled"})], "remote_cancelled"),
        ([FINISHED, event("RUN_ERROR", message="Late")], "remote_error"),
        ([tool_call("echo", '{"text": "a"}')], "remote_broken"),
        ([STARTED], "remote_protocol"),
        ([lambda: 1 / 0], "remote_error"),
    ],
)
def test_text_before_a_failure_stays_until_a_retry_replaces_it(user, words, end, code):
    agent = remote([STARTED, *words, *end], DONE, tools=[echo])
    run = outcome(agent, user)
    assert (run.status, run.error_code) == ("FAILED", code)
    answers = run.thread.messages.filter(role="assistant", superseded=False)
    assert [(each.text, each.ending) for each in answers.all()] == [("So far", "stopped")]
    assert not ToolCall.objects.exists()
    assert testing.finish(run.retry()).text == "Done"
    assert [each.text for each in answers.all()] == ["Done"]


def test_text_before_a_failure_passes_the_guards(user):
    def after_model(self, ctx, reply):
        reply.parts = [Text("[hidden]")]

    run = outcome(remote([STARTED, text("Secret")], after_model=after_model), user)
    assert (run.error_code, run.messages.get(role="assistant").text) == ("remote_broken", "[hidden]")
