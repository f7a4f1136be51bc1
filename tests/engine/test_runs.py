import asyncio
import threading

import pytest
from asgiref.sync import async_to_sync
from django.db import connection, transaction
from pydantic import BaseModel

from agentenkit import Refused, RunContext, RunFailed, ToolError, ToolResult, actions, feed, signals, tool
from agentenkit.engine.runner import advance
from agentenkit.models import Message, Run, Step, ToolCall
from agentenkit.parts import Call
from agentenkit.testing import FunctionModel, ScriptedModel, call, finish, say
from tests.support import models as mock
from tests.support.engine import agent_with, in_thread, results, said, transcript
from tests.support.waiting import eventually
from tests.testapp.models import Effect

pytestmark = pytest.mark.django_db
threaded = pytest.mark.django_db(transaction=True)


@tool
def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


def test_a_run_calls_tools_and_answers(user):
    with ScriptedModel(call("add", a=2, b=3), "It is 5.") as model:
        run = agent_with(add, instructions="Be exact.").run("2+3?", user=user)
    assert (run.status, run.text) == ("COMPLETED", "It is 5.")
    assert model.requests[0].instructions == "Be exact."
    assert [result.text for result in results(model.requests[1])] == ["5"]
    assert transcript(run.thread) == [("user", "2+3?"), ("assistant", "It is 5.")]
    assert list(run.thread.events.order_by("seq").values_list("seq", flat=True)) == [*range(1, run.thread.seq + 1)]


def test_a_thread_remembers_earlier_turns(user):
    agent = agent_with()
    with ScriptedModel("One.", "Two.") as model:
        agent.run("Second", user=user, thread=agent.run("First", user=user).thread)
    assert said(model.requests[1]) == [("user", "First"), ("assistant", "One."), ("user", "Second")]


@threaded
def test_calls_of_one_step_run_at_the_same_time():
    both = threading.Barrier(2, timeout=20)

    @tool
    def sync_meet() -> str:
        both.wait()
        return "met"

    @tool
    async def async_meet() -> str:
        await asyncio.to_thread(both.wait)
        return "met too"

    with ScriptedModel([call("sync_meet"), call("async_meet")], "Done") as model:
        agent_with(sync_meet, async_meet).run("Go")
    assert [result.text for result in results(model.requests[1])] == ["met", "met too"]


def test_a_model_that_calls_tools_for_ever_is_stopped_at_25_steps():
    with FunctionModel(lambda request: call("add", a=1)), pytest.raises(RunFailed, match="25 steps") as failed:
        agent_with(add).run("Go")
    assert failed.value.reason == "max_steps"
    assert Step.objects.count() == ToolCall.objects.filter(status="done").count() == 25


@pytest.mark.parametrize(
    ("name", "args", "expected"),
    [
        ("add", '{"a": ', "not valid JSON"),
        ("add", {"a": "many"}, "a: Input should be a valid integer"),
        ("add", {"a": 1, "c": 1}, "c: Extra inputs"),
        ("add", "[1]", "must be a JSON object"),
        ("add", {"a": "x" * 70_000}, "65536 bytes"),
        ("add", '{"a":' + "[" * 40 + "]" * 40 + "}", "32 levels"),
        ("subtract", {}, "These exist: add, ping"),
        ("ping", "", "pong"),
    ],
)
def test_a_wrong_call_gives_the_model_an_error_and_later_turns_work(mock_model, name, args, expected):
    ping = tool(lambda: "pong", name="ping")
    agent, prompt = agent_with(add, ping), mock.script({"calls": [{"name": name, "args": args}]}, "Sorry")
    # The script itself may be longer than a prompt.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("agentenkit.actions.run_checks.checked_text", lambda text, **limits: text)
        run = agent.run(prompt)
    assert expected in mock_model.requests(prompt)[1]["body"]["messages"][-1]["content"]
    assert agent.run(mock.script("Again"), thread=run.thread).text == "Again"


def test_two_calls_under_one_id_are_two_calls():
    with ScriptedModel([Call("same", "add", '{"a":1}'), Call("same", "add", '{"a":2}')], "Done") as model:
        agent_with(add).run("Go")
    sent = results(model.requests[1])
    assert [result.text for result in sent] == ["2", "3"]
    assert sent[0].id != sent[1].id


def test_two_calls_under_one_index_are_two_calls():
    calls = [{"name": "add", "args": {"a": a}} for a in (1, 2)]
    run = agent_with(add).run(mock.script({"calls": calls, "same_index": True}, "Done"))
    made = [(each.arguments, each.status) for each in run.calls.order_by("position")]
    assert made == [({"a": 1}, "done"), ({"a": 2}, "done")]


def test_only_a_tool_error_is_shown(user, caplog):
    @tool
    def polite():
        raise ToolError("No such order.")

    @tool
    def broken():
        raise ValueError("password=hunter2")

    with ScriptedModel([call("polite"), call("broken")], "Oh") as model:
        run = agent_with(polite, broken).run("Go", user=user)
    assert [(result.text, result.failed) for result in results(model.requests[1])] == [
        ("No such order.", True),
        ("The tool failed.", True),
    ]
    assert "hunter2" in ToolCall.objects.get(name="broken").error_detail
    assert f"[run {run.pk}] The tool broken failed." in caplog.text


def test_a_tool_results_content_is_kept_from_the_person(user):
    @tool
    def look():
        sources = [{"title": "Terms", "url": "/terms/"}, {"title": "Bad", "url": "javascript:alert(1)"}]
        return ToolResult({"margin": 40}, display="Found", sources=sources)

    with ScriptedModel(call("look"), "Yes") as model:
        run = agent_with(look).run("Go", user=user)
    shown = feed.snapshot(user, run.thread_id).page.entries[1].call
    content, _how_to_cite, *listed = results(model.requests[1])[0].text.split("\n\n")
    assert (content, listed) == ('{"margin":40}', ["[1] Terms (/terms/)", "[2] Bad"])
    assert (shown.shown_result, [source["url"] for source in shown.sources]) == ("Found", ["/terms/", ""])


def test_a_huge_result_is_stored_whole_and_shortened_for_the_model():
    sized = tool(lambda: "x" * 500_000, name="big"), tool(lambda: ["é" * 600_000], name="huge")
    with ScriptedModel([call("big"), call("huge")], "Done") as model:
        agent_with(*sized).run("Go")
    assert ToolCall.objects.get(name="big").result == "x" * 500_000
    assert ToolCall.objects.get(name="huge").result.startswith("[Cut: only the first 1048576 of 1200004 bytes")
    sent = results(model.requests[1])[0].text
    assert len(sent) < 32_100
    assert sent.endswith("you see the first 32000 of 500000 characters.]")


def test_nul_and_lone_surrogates_are_stored_everywhere(user):
    bad, mended = "a\x00b\ud800c", "a\ufffdb\ufffdc"

    @tool
    def echo(ctx: RunContext, text: str):
        ctx.emit(bad, bad, durable=True)
        return {bad: [text, bad, float("nan")]}

    with ScriptedModel(Call("1", "echo", '{"text": "a\\u0000b\\ud800c"}'), say(bad, reasoning=bad)):
        run = agent_with(echo).run(bad, user=user)
    assert transcript(run.thread) == [("user", mended), ("assistant", mended)]
    assert ToolCall.objects.get().result == {mended: [mended, mended, "nan"]}


def test_an_answer_cut_off_by_the_token_limit_is_marked():
    with ScriptedModel(say("Once upon a", truncated=True)):
        run = agent_with().run("Go")
    assert run.messages.get(role="assistant").ending == "truncated"


@threaded
def test_run_refuses_an_open_transaction():
    with transaction.atomic(), pytest.raises(transaction.TransactionManagementError, match="enqueue"):
        agent_with().run("Go")
    assert not Run.objects.exists()


@threaded
def test_the_async_twins_work():
    agent = agent_with()

    async def both():
        return await asyncio.gather(agent.arun("Now"), agent.aenqueue("Later"))

    with ScriptedModel("Done"):
        now, later = async_to_sync(both)()
    assert (now.text, later.status) == ("Done", "QUEUED")


def test_a_second_wake_up_does_nothing():
    with ScriptedModel("Once"):
        run = agent_with().run("Go")
        advance(run.thread_id, run.pk)
    assert Step.objects.count() == 1


def test_a_run_whose_agent_is_gone_says_so():
    run = agent_with().enqueue("Go")
    Run.objects.update(agent="retired")
    assert (finish(run).error_code, run.error) == (
        "unknown_agent",
        "The assistant “retired” no longer exists on this site.",
    )


@threaded
@pytest.mark.parametrize("step", [{"words": 40, "fault": "stall"}, {"words": 2000, "rate": 50}, {"delay": 60}])
def test_stop_closes_the_providers_connection_and_keeps_what_was_shown(user, mock_model, step):
    agent, prompt = agent_with(), mock.script(step)
    run = actions.send(user, prompt, agent=agent.name)
    working = in_thread(finish, Run.objects.get())
    eventually(lambda: mock_model.requests(prompt))
    shown = "" if "delay" in step else eventually(lambda: Step.objects.get().draft_text)
    actions.stop(user, run.thread_id)
    assert working.result(20).status == "CANCELLED"
    if shown:
        eventually(lambda: mock_model.requests(prompt)[0]["end"] == "closed by client")
        kept = Message.objects.get(role="assistant")
        assert (kept.text[: len(shown)], kept.ending) == (shown, "stopped")
    step = Step.objects.get()
    assert (step.estimated, step.input_tokens > 0, step.output_tokens > 0) == (True, True, bool(shown))
    assert agent.run(mock.script("Next"), user=user, thread=run.thread).text == "Next"


@threaded
@pytest.mark.parametrize(("atomic", "status"), [(False, "unknown"), (True, "cancelled")])
def test_stop_during_a_tool_leaves_a_history_that_providers_accept(user, atomic, status):
    if atomic and connection.vendor == "sqlite":
        status = "done"  # The stop has to wait for the tool's write lock.
    began, go_on = threading.Event(), threading.Event()

    @tool(atomic=atomic)
    def slow():
        Effect.objects.create(name="slow")
        began.set()
        go_on.wait(1 if status == "done" else 20)

    agent = agent_with(slow)
    run = actions.send(user, mock.script(mock.call("slow"), {"delay": 60}), agent=agent.name)
    working = in_thread(finish, Run.objects.get())
    assert began.wait(20)
    run.stop()
    assert working.result(20).status == "CANCELLED"
    go_on.set()
    eventually(lambda: not any(thread.name == "agentenkit-tool" for thread in threading.enumerate()))
    assert (ToolCall.objects.get().status, Effect.objects.count()) == (status, int(status != "cancelled"))
    assert agent.run(mock.script("Next"), user=user, thread=run.thread).text == "Next"


@threaded
def test_progress_and_durable_events_show_while_the_tool_runs():
    @tool
    def work(ctx: RunContext):
        ctx.progress("Half way")
        ctx.emit("half", {"n": 1}, durable=True)
        eventually(lambda: ToolCall.objects.get().progress == "Half way")
        return eventually(lambda: ctx.thread.events.filter(type="CUSTOM").first()).data

    with ScriptedModel(call("work"), "Done"):
        run = agent_with(work).run("Go")
    assert ToolCall.objects.get().result == {"name": "half", "value": {"n": 1}}
    assert run.thread.events.filter(type="CUSTOM").count() == 1


class Verdict(BaseModel):
    stars: int


@pytest.mark.parametrize("attribute", ["output_model", "output"])
def test_structured_output_is_asked_for_again_until_valid(attribute):
    with ScriptedModel('{"stars": "lots"}', '```json\n{"stars": 4}\n```') as model:
        run = agent_with(**{attribute: Verdict}).run("Rate it")
    assert run.output == Verdict(stars=4)
    assert model.requests[0].output_schema == Verdict.model_json_schema()
    assert "stars: Input should be a valid integer" in said(model.requests[1])[-1][1]


def test_output_that_stays_invalid_fails_the_run():
    with ScriptedModel("no", "no", "no"), pytest.raises(RunFailed) as failed:
        agent_with(output_model=Verdict).run("Rate it")
    assert (failed.value.reason, failed.value.run.output) == ("invalid_output", None)


def test_the_model_can_write_the_title_once(user):
    agent = agent_with(model_titles=True)
    with ScriptedModel("It left today.", '"Order status"', "You are welcome."):
        thread = agent.run("hi, where is my order?", user=user).thread
        assert agent.run("Thanks", user=user, thread=thread).thread.title == "Order status"


@threaded
def test_signals_tell_other_apps_and_a_failing_receiver_harms_nothing(user):
    heard = []

    def receiver(signal, **kwargs):
        heard.append(next(name for name, each in vars(signals).items() if each is signal))
        raise ValueError

    listened = [signals.run_started, signals.message_added, signals.call_finished, signals.run_ended]
    for signal in listened:
        signal.connect(receiver)
    try:
        with ScriptedModel(call("add", a=1), "Done"):
            assert agent_with(add).run("Go", user=user).text == "Done"
    finally:
        for signal in listened:
            signal.disconnect(receiver)
    assert heard == ["message_added", "run_started", "message_added", "call_finished", "message_added", "run_ended"]


def test_enqueue_refuses_a_busy_thread(user):
    agent = agent_with()
    thread = agent.enqueue("One", user=user).thread
    with pytest.raises(Refused) as refused:
        agent.enqueue("Two", user=user, thread=thread)
    assert (refused.value.reason, Message.objects.count()) == ("active_run", 1)


@pytest.mark.skipif(connection.vendor != "postgresql", reason="The timeouts are PostgreSQL's")
def test_a_test_cases_transaction_gets_none_of_our_timeouts():
    with ScriptedModel(call("note"), "Done"):
        agent_with(tool(lambda: 1, name="note", atomic=True)).run("Go")
    with connection.cursor() as cursor:
        cursor.execute("SHOW idle_in_transaction_session_timeout")
        assert cursor.fetchone() == ("0",)
