import json
import subprocess
import sys
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
from django.core.exceptions import ImproperlyConfigured

from agentenkit import Refused, tool
from agentenkit.definitions.tools import NAME
from agentenkit.mcp import MCPServer
from agentenkit.models import ToolCall
from agentenkit.testing import ScriptedModel, approve, call, crash, pending, reject, resume
from tests.mcp.servers import offered, use
from tests.support.engine import agent_with, results
from tests.support.processes import program
from tests.support.users import make_user

pytestmark = [pytest.mark.django_db, pytest.mark.once]


@pytest.fixture
def everything(node_modules):
    script = node_modules / "@modelcontextprotocol/server-everything/dist/index.js"
    command = [program("node", package="nodejs"), script, "stdio"]
    return MCPServer(name="all", command=command, env={"NAMED": "given"}, approval=False, connect_timeout=60)


def test_server_everything_works_over_stdio(everything):
    assert offered(everything)["all__get-sum"].schema["required"] == ["a", "b"]
    assert use(everything, "echo", message="Grüße").text == "Echo: Grüße"
    assert "is 5" in use(everything, "get-sum", a=2, b=3).text
    assert ToolCall.objects.get(name="all__get-sum").label == "Get Sum Tool"
    assert "image-1.png" in use(everything, "get-tiny-image").text
    assert "demo://resource/" in use(everything, "get-resource-links", count=1).text
    assert "temperature" in json.loads(use(everything, "get-structured-content", location="Chicago").text)


@pytest.mark.django_db(transaction=True)
def test_a_servers_progress_reaches_the_card(everything, monkeypatch):
    shown = []
    monkeypatch.setattr("agentenkit.context.run_context.Context.progress", lambda ctx, text: shown.append(text))
    assert "completed" in use(everything, "trigger-long-running-operation", duration=0.3, steps=3).text
    assert shown[:2] == ["1 / 3", "2 / 3"]


def test_a_child_gets_only_the_variables_that_the_host_named(everything, monkeypatch):
    monkeypatch.setenv("DATABASE_PASSWORD", "hunter2")
    environment = json.loads(use(everything, "get-env").text)
    assert environment["NAMED"] == "given"
    assert set(environment) <= {"NAMED", "HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER"}


def test_a_call_needs_approval_whatever_the_server_hints(server, user):
    toolset = MCPServer(name="shop", url=server.toolset().url, connect_timeout=60)
    with ScriptedModel(call("shop__pay", amount=5), call("shop__pay", amount=6), "Done") as model:
        run = agent_with(toolset).run("Pay", user=user)
        waiting = pending(run)
        assert (waiting.reason, waiting.source, waiting.guarantee) == ("approval", "mcp", "plain")
        reject(run, user)
        assert not server.asked("pay")
        approve(run, user)
    assert results(model.requests[2])[1].text == "Paid 6."
    assert len(server.asked("pay")) == 1


def test_the_host_sets_approval_tool_by_tool(server, user):
    rules = {"whoami": False, "pay": lambda ctx, amount: amount > 10 and "testapp.approve_refund"}
    toolset = server.toolset(approval=rules, approval_timeout=timedelta(hours=1))
    calls = [call("shop__whoami"), call("shop__pay", amount=1), call("shop__pay", amount=50), call("shop__fail")]
    with ScriptedModel(calls):
        agent_with(toolset).run("Go", user=user)
    assert list(ToolCall.objects.order_by("position").values_list("status", "permission")) == [
        ("done", ""),
        ("done", ""),
        ("waiting", "testapp.approve_refund"),
        ("waiting", ""),
    ]
    assert {each.approval_timeout for each in ToolCall.objects.all()} == {timedelta(hours=1)}


def test_a_permission_guards_a_servers_tools(server, user):
    toolset = server.toolset(permission="testapp.request_refund")
    assert "permission" in use(toolset, "pay", user, amount=1).text
    assert use(toolset, "pay", make_user("testapp.request_refund"), amount=1).text == "Paid 1."


def test_arguments_and_edits_must_fit_the_servers_schema(server, user):
    with ScriptedModel(call("shop__pay"), call("shop__pay", amount=5), "Done") as model:
        run = agent_with(server.toolset(approval=True)).run("Pay", user=user)
        with pytest.raises(Refused) as refusal:
            approve(run, user, arguments={"amount": 500})
        assert refusal.value.fields == {"amount": ["500 is greater than the maximum of 100"]}
        approve(run, user, arguments={"amount": 7})
    missing, paid = results(model.requests[2])
    assert "'amount' is a required property" in missing.text
    assert "Paid 7." in paid.text
    assert len(server.asked("pay")) == 1


def test_a_tool_with_an_unusable_schema_is_left_out_and_no_reference_is_fetched(server, caplog):
    assert offered(server.toolset(headers={"X-User": "odd"})).keys() == offered(server.toolset()).keys()
    assert caplog.text.count("is left out for its schema") == 4
    assert not server.asked("schema")


def test_only_allowed_tools_are_offered_or_run(server):
    toolset = server.toolset(allow=["whoami", "files.read"])
    assert [each.schema for each in offered(toolset).values()] == [{"type": "object", "properties": {}}] * 2
    assert "no tool of that name" in use(toolset, "pay", amount=1).text
    assert not server.asked("pay")
    assert not offered(server.toolset(allow=[]))


def test_every_page_is_read_and_names_suit_providers_without_collisions(server):
    ours = tool(lambda: "ours", name="pay")
    unnamed = [server.toolset(kind, name="") for kind in ("http", "ws")]
    names = offered(ours, server.toolset(), *unnamed)
    assert len(names) == 1 + 3 * 11
    assert all(NAME.fullmatch(name) for name in names)
    alike = [name.removeprefix("shop__") for name in names if name.startswith("shop__files")]
    assert [use(server.toolset(), name).text for name in alike] == ["files.read", "files/read"]
    assert list(offered(server.toolset(allow=["files/read"]))) == [f"shop__{alike[1]}"]


def test_an_empty_cursor_is_followed_and_one_that_comes_again_ends_the_list(server, caplog):
    assert list(offered(server.toolset(headers={"X-User": "blank-cursor"}))) == ["shop__first", "shop__second"]
    assert "too much" not in caplog.text


def test_a_server_without_a_name_gets_one_from_its_address():
    one, same, other = (MCPServer(url=f"https://{host}.example.com").name for host in "aab")
    assert one == same != other


@pytest.mark.parametrize(("per_page", "read", "shown"), [(0, 0, 0), (300, 1000, 100)])
def test_a_list_without_end_is_cut(server, caplog, per_page, read, shown):
    assert len(offered(server.toolset(headers={"X-User": f"endless-{per_page}"}))) == shown
    assert f"Its first {read} tools were read" in caplog.text


@pytest.mark.parametrize(
    ("name", "text", "failed"),
    [
        ("fail", "fail", True),
        ("refuse", "Not today.", True),
        ("structured", '{"open":3}', False),
    ],
)
def test_the_model_hears_what_the_server_answered(server, name, text, failed):
    result = use(server.toolset(), name)
    assert (result.text, result.failed) == (text, failed)


def test_after_a_crash_a_plain_call_waits_for_a_person(server, user):
    with ScriptedModel(call("shop__pay", amount=5), "Done"):
        run = resume(crash(agent_with(server.toolset()).enqueue("Pay", user=user), at="tool_returned"))
        assert (pending(run).reason, len(server.asked("pay"))) == ("interrupted", 1)
        assert approve(run, user).text == "Done"
    assert len(server.asked("pay")) == 2


def test_after_a_crash_a_call_that_the_host_calls_idempotent_runs_again(server, user):
    with ScriptedModel(call("shop__pay", amount=5), "Done"):
        run = agent_with(server.toolset(idempotent=["pay"])).enqueue("Pay", user=user)
        assert resume(crash(run, at="tool_returned")).text == "Done"
    assert len(server.asked("pay")) == 2


URL = "https://mcp.example.com/"


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({}, "either a url or a command"),
        ({"url": URL, "command": ["node"]}, "either a url or a command"),
        ({"command": "node server.js"}, "string for its command"),
        ({"url": "mcp.example.com"}, "unknown kind"),
        ({"url": "wss://mcp.example.com", "sse": True}, "sse=True"),
        ({"command": ["node"], "headers": {"A": "b"}}, "another transport"),
        ({"command": ["node"], "env": {"TOKEN": None}}, "not all strings"),
        ({"url": URL, "name": "a__b"}, "is named"),
        ({"url": URL, "allow": "search"}, "no list"),
        ({"url": URL, "approval": {"pay": None}}, "approval=None"),
        ({"url": URL, "permission": "pay"}, "permission='pay'"),
        ({"url": URL, "approval_timeout": 5}, "no timedelta"),
        ({"url": URL, "timeout": 0}, "wrong timeout"),
    ],
)
def test_a_mistake_is_refused_where_the_server_is_defined(options, problem):
    with pytest.raises(ImproperlyConfigured, match=f"(?s){problem}.*HINT"):
        MCPServer(**options)


def test_without_the_package_defining_a_server_says_what_to_install():
    code = f"import sys; sys.modules['mcp'] = None; from agentenkit.mcp import MCPServer; MCPServer(url={URL!r})"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.stderr.endswith('HINT: Run: pip install "agentenkit[mcp]"\n')


def test_the_documented_example_runs(server, user):
    example = (Path(__file__).parents[2] / "docs/mcp.md").read_text().split("```")[1].removeprefix("python")
    defined = {"__name__": "example"}
    exec(example, defined)
    tracker = replace(defined["tracker"], url=server.toolset().url, allow=["whoami"], approval=False)
    assert use(tracker, "whoami", user).text == user.username
    assert not offered(tracker)
