import logging

import httpx2
import pytest

from agentenkit.compat import mcp as limits
from agentenkit.mcp import MCPServer, transports
from tests.mcp.servers import PATHS, offered, use

pytestmark = [pytest.mark.django_db, pytest.mark.once]


@pytest.mark.parametrize("kind", [*PATHS, "/status/403", "/status/502"])
def test_a_secret_in_the_url_reaches_no_log(server, kind, caplog):
    caplog.set_level(logging.DEBUG)
    url = server.toolset(kind).url.replace("//", "//ann:hunter2@") + "?key=hunter2"
    toolset = MCPServer(name="shop", url=url, sse=kind == "sse", approval=False, idempotent=True, connect_timeout=60)
    use(toolset, "pay", amount=5)
    assert server.asked("list")
    assert "hunter2" not in caplog.text
    assert kind == "ws" or "HTTP Request: POST <URL of shop>" in caplog.text


def test_the_hosts_own_requests_are_logged_as_before(server, caplog):
    caplog.set_level(logging.INFO)
    assert offered(server.toolset())
    httpx2.get(f"http://127.0.0.1:{server.port}/schema", trust_env=False)
    assert f"{server.port}/schema" in caplog.text


@pytest.mark.parametrize("kind", ["/json", "/gzip", "stdio"])
def test_a_message_past_the_limit_is_not_read(server, kind, monkeypatch):
    assert use(server.toolset(kind), "large").text.startswith("[Cut")
    monkeypatch.setattr(limits if kind == "stdio" else transports, "MAX_MESSAGE_BYTES", 1_000_000)
    assert "no answer" in use(server.toolset(kind, idempotent=True, timeout=600), "large").text
    assert use(server.toolset(kind), "pay", amount=5).text == "Paid 5."


def test_the_limit_is_for_each_line_and_not_for_all_of_a_programs_output(server, monkeypatch):
    monkeypatch.setattr(limits, "MAX_MESSAGE_BYTES", 3_000_000)
    toolset = server.toolset("stdio")
    assert all(use(toolset, "large").text.startswith("[Cut") for _ in range(2))
