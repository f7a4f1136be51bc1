import os
import socket
import ssl
import threading
from contextlib import suppress

import pytest

from agentenkit.mcp import MCPServer, connections
from agentenkit.mcp.pool import close_all, pool
from agentenkit.models import ToolCall
from agentenkit.testing import ScriptedModel, approve, call, pending, reject
from tests.mcp.servers import PATHS, offered, use
from tests.support.engine import agent_with, in_thread, results
from tests.support.processes import free_port
from tests.support.users import make_user
from tests.support.waiting import eventually

pytestmark = [pytest.mark.django_db, pytest.mark.once]
KINDS = [*PATHS, "stdio"]


def as_user(ctx):
    return {"X-User": ctx.user.username}


def is_running(pid):
    with suppress(ProcessLookupError):
        os.kill(pid, 0)
        return True
    return False


@pytest.mark.parametrize("kind", PATHS)
def test_each_user_has_one_connection_and_one_list_with_their_own_headers(server, kind):
    toolset, users = server.toolset(kind, headers=as_user), [make_user(), make_user()]
    for user in users * 2:
        assert use(toolset, "whoami", user).text == user.username
    assert server.asked("list") == [user.username for user in users]
    assert len(pool().open) == 2


@pytest.mark.parametrize("kind", PATHS)
def test_a_header_may_have_accents(server, kind):
    # The sample server reads headers as Latin-1.
    assert use(server.toolset(kind, headers={"X-User": "José"}), "whoami").text.encode("latin-1").decode() == "José"


def test_connections_do_not_each_load_the_certificates(server, monkeypatch):
    assert offered(server.toolset())
    loads = []
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *arguments: loads.append(arguments))
    assert all(offered(server.toolset(kind, headers={"X-User": "new"})) for kind in ("http", "sse"))
    assert not loads


def test_a_child_is_reused_but_not_across_environments_and_ends_with_us(server):
    toolset, users = server.toolset("stdio", env=as_user), [make_user(), make_user()]
    pids = [int(use(toolset, "whoami", user).text) for user in users * 2]
    assert pids[0] == pids[2] != pids[1] == pids[3]
    close_all()
    assert not any(map(is_running, pids))


@pytest.mark.parametrize("kind", PATHS)
def test_a_large_result_arrives_and_is_cut_like_any_other(server, kind):
    assert "of 2000000 bytes" in use(server.toolset(kind), "large").text


def test_the_hosts_function_never_runs_on_the_event_loop(server):
    threads = set()
    use(server.toolset(headers=lambda ctx: threads.add(threading.current_thread()) or {}), "whoami")
    assert threads == {threading.current_thread()}


@pytest.mark.parametrize("headers", [lambda ctx: None, lambda ctx: 1 / 0, lambda ctx: {"X-User": None}])
def test_a_user_without_headers_gets_no_tools(server, headers):
    assert not offered(server.toolset(headers=headers))
    assert not pool().open


def test_an_old_list_is_read_again_in_the_background(server, monkeypatch):
    toolset = server.toolset()
    tools = offered(toolset).keys()
    monkeypatch.setattr(connections, "LIST_SECONDS", 0)
    server.freeze()
    try:
        assert offered(toolset).keys() == tools
    finally:
        server.thaw()
    eventually(lambda: len(server.asked("list")) == 2)


def test_an_idle_connection_is_closed(server, monkeypatch):
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0.05)
    assert offered(server.toolset("ws", headers={"X-User": "idle"}))
    eventually(lambda: "idle" in server.asked("closed") and not pool().open)


def test_a_full_pool_closes_the_connection_that_was_used_longest_ago(server, monkeypatch):
    monkeypatch.setattr("agentenkit.mcp.pool.MAX_CONNECTIONS", 2)
    for name in "abac":
        assert offered(server.toolset("ws", headers={"X-User": name}))
    eventually(lambda: len(pool().open) == 2 and "b" in server.asked("closed"))
    assert server.asked("list") == ["a", "b", "c"]


@pytest.mark.django_db(transaction=True)
def test_a_full_pool_never_closes_a_connection_under_a_call(server, monkeypatch):
    monkeypatch.setattr("agentenkit.mcp.pool.MAX_CONNECTIONS", 1)
    with ScriptedModel(call("shop__hang"), "Hello") as model:
        busy = in_thread(agent_with(server.toolset()).run, "Go")
        eventually(lambda: server.asked("hang"))
        agent_with(server.toolset("ws")).run("Go")
        assert not model.requests[1].tools
        assert not busy.done()
        close_all()
        assert pending(busy.result(30)).reason == "interrupted"


@pytest.mark.parametrize("address", ["http", "sse", "ws", "missing program", "program that exits"])
def test_a_server_that_is_down_costs_its_tools_and_not_the_run(server, address, caplog):
    place = f"127.0.0.1:{free_port()}/?key=hunter2"
    options = {
        "http": {"url": f"http://{place}"},
        "sse": {"url": f"http://{place}", "sse": True},
        "ws": {"url": f"ws://{place}"},
        "missing program": {"command": ["/no/such/program"]},
        "program that exits": {"command": ["false"]},
    }[address]
    for _ in range(2):
        assert list(offered(MCPServer(name="down", **options), server.toolset(allow=["pay"]))) == ["shop__pay"]
    assert caplog.text.count("The MCP server down is unavailable") == 1
    assert "hunter2" not in caplog.text


def test_a_server_that_hangs_is_waited_for_once(monkeypatch):
    waits, wait = [], connections.anyio.move_on_after
    with socket.create_server(("127.0.0.1", 0)) as silent:
        toolset = MCPServer(url=f"ws://127.0.0.1:{silent.getsockname()[1]}", connect_timeout=0.2)
        monkeypatch.setattr(connections.anyio, "move_on_after", lambda seconds: waits.append(seconds) or wait(seconds))
        assert not offered(toolset)
        assert not offered(toolset)
        assert waits[1] <= 0
        assert waits[0] <= 0.2


def test_a_server_that_never_answers_is_given_up(monkeypatch, caplog):
    monkeypatch.setattr(connections, "OPEN_SECONDS", 0.2)
    monkeypatch.setattr(connections, "RETRY_SECONDS", 0)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert not offered(MCPServer(url=f"http://127.0.0.1:{silent.getsockname()[1]}", connect_timeout=0.1))
        eventually(lambda: not pool().open)
    assert "is unavailable: TimeoutError" in caplog.text


def test_a_slow_server_gives_its_tools_to_a_later_step(server):
    toolset = server.toolset("stdio", connect_timeout=0.01)
    assert not offered(toolset)
    eventually(lambda: offered(toolset))
    assert len(server.asked("list")) == 1


def test_a_restart_between_calls_interrupts_nothing(server):
    toolsets = [server.toolset(kind) for kind in [*PATHS, "/node"]]
    assert all(map(offered, toolsets))
    server.restart()
    assert [use(toolset, "pay", amount=1).text for toolset in toolsets] == ["Paid 1."] * len(toolsets)
    assert len(server.asked("pay")) == len(toolsets)


def test_a_call_that_was_never_sent_simply_fails_and_the_tools_come_back(server, user, monkeypatch):
    monkeypatch.setattr(connections, "RETRY_SECONDS", 0.05)
    toolset = server.toolset(approval=True)
    with ScriptedModel(call("shop__pay", amount=5), "Sorry") as model:
        run = agent_with(toolset).run("Pay", user=user)
        server.kill()
        assert approve(run, user).text == "Sorry"
    assert "The tool did not run" in results(model.requests[1])[0].text
    server.start()
    eventually(lambda: offered(toolset))


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("fault", ["timeout", "crash"])
def test_a_plain_call_that_gets_no_answer_waits_for_a_person(server, user, fault):
    toolsets = [server.toolset(kind, name=kind, timeout=1 if fault == "timeout" else 600) for kind in KINDS]
    names = {kind: "die" if (kind, fault) == ("stdio", "crash") else "hang" for kind in KINDS}
    with ScriptedModel([call(f"{kind}__{name}") for kind, name in names.items()]):
        running = in_thread(agent_with(*toolsets).run, "Go", user=user)
        eventually(lambda: len(server.asked("hang") + server.asked("die")) == len(KINDS), timeout=90)
        if fault == "crash":
            server.kill()
        assert running.result(30).status == "WAITING_FOR_INPUT"
    assert [each.reason for each in ToolCall.objects.all()] == ["interrupted"] * len(KINDS)
    assert len(server.asked("hang") + server.asked("die")) == len(KINDS)


def test_an_idempotent_call_that_gets_no_answer_fails(server):
    assert "no answer" in use(server.toolset(idempotent=True, timeout=0.1), "hang").text


def test_a_gateways_error_leaves_the_outcome_unknown(server, user):
    with ScriptedModel(call("shop__pay", amount=5), "Left"):
        run = agent_with(server.toolset("/status/504")).run("Go", user=user)
        assert pending(run).reason == "interrupted"
        reject(run, user)


@pytest.mark.parametrize("status", [401, 403, 413, 429])
def test_a_call_that_is_turned_away_did_not_run(server, status, caplog):
    assert "did not run" in use(server.toolset(f"/status/{status}"), "pay", amount=5).text
    assert f"HTTP {status}" in caplog.text


def test_a_websocket_takes_no_headers_along_a_redirect(server, caplog):
    assert not offered(server.toolset("/moved", headers={"X-User": "secret"}))
    assert "HTTP 307" in caplog.text
    assert not server.asked("list")
