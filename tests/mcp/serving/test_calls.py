"""A call over MCP is a run with no model."""

import json
from base64 import b64decode

import pytest
from django.db import OperationalError
from django.test import Client
from pydantic import BaseModel

from agentenkit import Network, RunContext, ToolResult, actions, send_event, testing, tool
from agentenkit.mcp_server import outcomes
from agentenkit.models import AuditRecord, Pause, Run, Step, Thread
from agentenkit.testing import ScriptedModel, call
from agentenkit.web import sign_subject
from tests.agents.served import Scout, add
from tests.mcp.serving.clients import NEW, OLD, Local, request_for, run_of, text_of
from tests.support.console import make_operator, url
from tests.support.engine import agent_with
from tests.support.users import client_for, make_user
from tests.testapp.models import Effect


def served(user, *tools, **attributes):
    return Local(user, agent_with(*tools, serve_mcp=True, **attributes).name)


def test_the_hints_follow_from_the_declarations(local):
    tools = local.tools()

    def hints(name):
        return {hint.removesuffix("Hint") for hint, value in tools[name]["annotations"].items() if value}

    assert hints("add") == {"readOnly", "idempotent", "openWorld"}
    assert hints("pay_back") == {"destructive"}
    assert hints("report") == {"destructive", "idempotent", "openWorld"}
    assert hints("post_letter") == hints("served_scout") == {"destructive", "openWorld"}
    assert (tools["add"]["title"], tools["add"]["description"]) == ("Add up", "Add two numbers.")
    assert tools["add"]["inputSchema"] == add.schema


@pytest.mark.parametrize("revision", [NEW, OLD])
def test_a_call_is_a_run_with_no_model(local, revision):
    local.options["revision"] = revision
    result = local.call("add", a="2", b=3)
    assert (result["structuredContent"], text_of(result)) == ({"sum": 5}, '{"sum":5}')
    run = run_of(result)
    assert (run.status, run.user, Step.objects.count()) == (Run.Status.COMPLETED, local.user, 0)
    assert "Add up" in client_for(make_operator()).get(url("run_change", run.pk)).text


def test_a_decimal_keeps_its_digits(local):
    params = {"name": "pay_back", "arguments": {"key": "k", "amount": "AMOUNT"}}
    body, headers = request_for(local.user, "tools/call", params)
    text = json.dumps(body).replace('"AMOUNT"', "12345678901234567.89")
    result = Client().post(local.url, text, content_type="application/json", headers=headers).json()["result"]
    assert run_of(result).calls.get().arguments["amount"] == "12345678901234567.89"


def test_failures_are_results_without_details(local):
    assert text_of(local.call("fail", politely=True)) == "No such order."
    assert "a: " in text_of(local.call("add", a="many"))
    crashed = local.call("fail", politely=False)
    assert crashed["isError"]
    assert "private-detail" not in json.dumps(crashed)
    assert local.start("missing")["code"] == -32602
    assert local.start("add", a="x" * 70_000)["structuredContent"]["reason"] == "too_large"
    assert local.start("ask")["structuredContent"]["reason"] == "invalid"
    assert local.post("tools/call", name="add", arguments={"a": "x" * 2_000_000}).status_code == 413


@pytest.mark.parametrize("revision", [NEW, OLD])
def test_an_error_in_a_hook_is_not_sent(local, revision):
    broken = served(local.user, get_tools=lambda self, ctx: {}["private-detail"])
    broken.options["revision"] = revision
    assert broken.request("tools/list") == {"code": -32603, "message": "Something went wrong on our side."}


def test_a_tool_needs_its_permission(local):
    assert "restricted" not in local.tools()
    assert "permission" in text_of(local.call("restricted", key="k"))
    assert not Effect.objects.exists()
    allowed = Local(make_user("testapp.request_refund"))
    assert "restricted" in allowed.tools()
    assert text_of(allowed.call("restricted", key="k")) == "Done"


def test_pauses_and_limits_hold(local, configure):
    Pause.objects.create(kind="tool", name="add")
    assert "add" not in local.tools()
    assert text_of(local.call("add", a=1)) == "This tool is paused."
    Pause.objects.update(kind="agent", name="served")
    assert local.start("add", a=1)["structuredContent"]["reason"] == "paused"
    Pause.objects.all().delete()
    configure(MAX_SENDS_PER_MINUTE=1)
    refused = local.start("add", a=1)["structuredContent"]
    assert (refused["reason"], refused["retryAfterSeconds"] > 0) == ("rate_limited", True)
    disabled = served(local.user, add, is_enabled=lambda self, ctx: False)
    assert disabled.start("add", a=1)["structuredContent"]["reason"] == "disabled"
    assert Run.objects.count() == 1


def test_files_and_sources_come_with_the_result(local, configure):
    result = local.call("report")
    assert result["structuredContent"]["rows"] == 1
    assert result["structuredContent"]["sources"][0]["url"] == "http://testserver/sales/"
    _rows, _sources, image, _link, table, link, raw, _link = result["content"]
    assert (image["mimeType"], b64decode(image["data"])[1:4]) == ("image/png", b"PNG")
    assert (table["resource"]["text"], b64decode(raw["resource"]["blob"])) == ("city,sales\nKöln,12\n", b"\0\1")
    assert client_for(local.user).get(link["uri"]).text == table["resource"]["text"]
    configure(MAX_UPLOAD_BYTES=10)
    kinds = [block["type"] for block in local.finish(result)["content"][2:]]
    assert kinds == ["resource_link", "resource_link", "resource", "resource_link"]


@pytest.mark.parametrize(
    ("options", "given"),
    [
        ({"display": "In stock"}, "In stock"),
        ({"display": "In stock", "final": True}, "In stock"),
        ({"sources": ["https://example.com/"]}, "The call succeeded. Its result is private to the site."),
        ({"display": "In stock", "serve_mcp": True}, "We paid 3"),
        ({"final": True}, "We paid 3"),
    ],
)
def test_a_private_result_stays_private(local, options, given):
    result = served(local.user, tool(lambda: ToolResult("We paid 3", **options), name="stock")).call("stock")
    assert (text_of(result), "We paid" in json.dumps(result)) == (given, given == "We paid 3")


def test_a_call_that_no_worker_takes_says_so(local):
    assert "no worker" in local.start("add", a=1)["structuredContent"]["message"]


def test_a_question_is_answered_on_its_card(local):
    waiting = local.call("choose")
    assert waiting["structuredContent"]["pending"][0]["question"] == "Which colour?"
    testing.answer(run_of(waiting), local.user, "blue")
    assert text_of(local.finish(waiting)) == "blue"


@pytest.mark.django_db(transaction=True)
def test_an_event_becomes_the_result(local):
    waiting = local.call("await_parcel", key="7")
    assert waiting["structuredContent"]["status"] == "waiting"
    assert "url" not in waiting["structuredContent"]
    send_event("parcel", key="7", data={"at": "door"})
    assert local.finish(waiting)["structuredContent"] == {"at": "door"}


def test_check_gives_a_persons_replies_after_a_hand_over(local):
    handed = local.call("fetch_person")
    assert handed["structuredContent"]["status"] == "handed_over"
    assert "private-reason" not in json.dumps(handed)
    thread = run_of(handed).thread
    written = local.start("ask", prompt="Anyone?", threadId=str(thread.pk))
    thread.reply(make_operator(), "Here I am.")
    thread.hand_back()
    for result in (handed, written):
        data = local.finish(result)["structuredContent"]
        assert (data["status"], data["replies"]) == ("completed", [{"role": "operator", "text": "Here I am."}])


def test_a_subagent_is_a_tool_and_its_cards_wait(local):
    with ScriptedModel(call("pay_back", key="k", amount=5), "Paid."):
        waiting = local.call(Scout.name, task="Pay")
        assert waiting["structuredContent"]["pending"][0]["tool"] == "pay_back"
        testing.approve(run_of(waiting), local.user)
        assert text_of(local.finish(waiting)) == "Paid."


def test_ask_talks_to_the_agent_and_goes_on_in_a_thread(local):
    with ScriptedModel("Hello.", "Again.") as model:
        first = local.call("ask", prompt="Hi")
        second = local.call("ask", prompt="More", threadId=first["structuredContent"]["threadId"])
    assert (text_of(first), second["structuredContent"]["text"]) == ("Hello.", "Again.")
    assert len(model.requests[-1].turns) >= 3


def test_ask_gives_structured_output_but_a_call_has_none(local):
    class Verdict(BaseModel):
        good: bool

    outputs = []
    judge = served(local.user, add, output_model=Verdict, on_output=lambda self, ctx, output: outputs.append(output))
    assert judge.call("add", a=1)["structuredContent"] == {"sum": 2}
    with ScriptedModel('{"good": true}'):
        assert judge.call("ask", prompt="Well?")["structuredContent"]["output"] == {"good": True}
    assert outputs == [Verdict(good=True)]


def test_a_network_serves_its_own_tools(local):
    network = served(local.user, add, base=Network, agents=[Scout])
    assert list(network.tools()) == ["add", "ask", "check"]
    assert network.call("add", a=1)["structuredContent"] == {"sum": 2}


def test_a_tool_with_a_reserved_name_is_prefixed(local):
    assert text_of(local.call("tool_check")) == "The agent's own"
    both = served(local.user, tool(lambda: 1, name="ask"), tool(lambda: 2, name="tool_ask"))
    assert list(both.tools()) == ["tool_ask", "tool_tool_ask", "ask", "check"]
    assert [text_of(both.call(name)) for name in ("tool_ask", "tool_tool_ask")] == ["1", "2"]


def test_state_goes_on_in_the_thread_that_a_call_names(local):
    assert "threadId" in local.tools()["note"]["inputSchema"]["properties"]
    first = local.call("note", text="one")
    thread_id = first["_meta"]["agentenkit/threadId"]
    assert thread_id in first["content"][-1]["text"]
    assert local.call("note", text="two", threadId=thread_id)["structuredContent"] == {"result": ["one", "two"]}
    assert local.call("note", text="three")["structuredContent"] == {"result": ["three"]}
    assert Local(make_user()).start("note", text="x", threadId=thread_id)["structuredContent"]["reason"] == "not_found"


def test_a_subject_comes_from_a_signed_token(local):
    @tool
    def which(ctx: RunContext) -> str:
        return ctx.subject.key

    agent, subject = agent_with(which, serve_mcp=True, subject_model=Effect), Effect.objects.create(key="this one")
    headers = {"Agentenkit-Subject": sign_subject(agent.name, subject, local.user)}
    assert text_of(Local(local.user, agent.name, headers=headers).call("which")) == "this one"
    assert Local(local.user, agent.name).post("tools/list").status_code == 400
    assert Local(make_user(), agent.name, headers=headers).post("tools/list").status_code == 403
    in_the_url = Local(local.user, agent.name)
    in_the_url.url += f"?subject={headers['Agentenkit-Subject']}"
    assert in_the_url.post("tools/list").status_code == 400


def test_a_key_makes_a_repeated_request_count_once(local):
    for name, arguments in [("add", {"a": 1}), ("ask", {"prompt": "Hi"})]:
        metas = [{"agentenkit/idempotencyKey": key} for key in ("one", "one", "two")]
        first, again, other = (
            run_of(local.request("tools/call", name=name, arguments=arguments, _meta=m)) for m in metas
        )
        assert first == again != other


def test_a_crash_never_repeats_a_plain_tool(local):
    Effect.objects.create(name="release", key="k")
    started = local.start("post_letter", key="k")
    testing.crash(run_of(started), at="tool_returned")
    testing.recover(run_of(started))
    assert local.finish(started)["structuredContent"]["pending"][0]["reason"] == "interrupted"
    assert run_of(local.start("post_letter", key="k")) == run_of(started)
    testing.reject(run_of(started), local.user)
    assert local.finish(started)["structuredContent"]["status"] == "unknown"
    assert Effect.objects.filter(name="post_letter").count() == 1
    assert [record.action for record in AuditRecord.objects.order_by("pk")] == ["requested", "rejected"]


def test_its_thread_is_listed_only_while_it_needs_the_user_and_can_be_chatted_in(local):
    done, waiting = run_of(local.call("add", a=1)), run_of(local.call("choose"))
    assert actions.list_threads(local.user)[0] == [waiting.thread]
    with ScriptedModel("It is 2.") as model:
        testing.finish(actions.send(local.user, "And so?", thread_id=done.thread_id))
    assert [turn.role for turn in model.requests[0].turns][:3] == ["user", "assistant", "tool"]
    assert len(actions.list_threads(local.user)[0]) == Thread.objects.count() == 2


def test_a_stopped_call_is_not_retried_with_a_model(local):
    run = run_of(started := local.start("add", a=1))
    run.stop()
    assert local.finish(started)["structuredContent"]["status"] == "cancelled"
    with pytest.raises(Exception, match="another app"):
        run.retry()


def test_a_database_that_is_away_refuses_a_call_but_not_one_that_was_accepted(local, monkeypatch):
    def away(*arguments, **options):
        raise OperationalError("database is locked")

    monkeypatch.setattr(outcomes, "read", away)
    assert run_of(local.start("add", a=1)).status == Run.Status.QUEUED
    monkeypatch.setattr(actions, "call_tool", away)
    assert local.start("add", a=1)["structuredContent"]["reason"] == "unavailable"
