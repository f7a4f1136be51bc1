"""What real servers list and answer."""

import base64
import inspect

import pytest
from mcp.client import sse, stdio, streamable_http
from mcp.shared import jsonrpc_dispatcher

from agentenkit.compat.mcp import NO_ANSWER_MESSAGES
from agentenkit.llm.types import Media
from agentenkit.testing import ScriptedModel, call, pending
from tests.engine.test_tool_files import png
from tests.mcp.servers import offered, use
from tests.support.engine import agent_with, results
from tests.support.waiting import eventually

pytestmark = [pytest.mark.django_db, pytest.mark.once]


def varied(server, kind="http"):
    return server.toolset(kind, headers={"X-User": "varied"})


def texts(*lines):
    return [{"type": "text", "text": line} for line in lines]


@pytest.mark.parametrize(
    ("content", "structured", "heard"),
    [
        (texts("Found one."), {"id": 7}, 'Found one.\n{"id":7}'),
        (texts('{"id": 7}'), {"id": 7}, '{"id": 7}'),
        (texts("7"), {"open": 7}, '7\n{"open":7}'),
        (texts("Bonn"), {"result": "Bonn"}, "Bonn"),
        (texts("1", "2"), {"result": [1, 2]}, "1\n2"),
        ([{"type": "resource_link", "name": "a", "uri": "x://a"}], {"id": 7}, 'a: x://a\n{"id":7}'),
    ],
)
def test_structured_content_reaches_the_model_once(server, content, structured, heard):
    for failed in (False, True):
        result = use(varied(server), "answer", content=content, structuredContent=structured, isError=failed)
        assert (result.text, result.failed) == (heard, failed)


PNG = base64.b64encode(png()).decode()
IMAGE = {"type": "image", "data": PNG, "mimeType": "image/png"}


@pytest.mark.parametrize(
    ("answer", "name"),
    [
        ({"content": [IMAGE]}, "image-1.png"),
        ({"content": [IMAGE], "structuredContent": {"content": [IMAGE]}}, "image-1.png"),
        ({"content": [], "structuredContent": {"pages": [IMAGE]}}, "image-1.png"),
        ({"content": texts(f"data:image/png;base64,{PNG}")}, "image-1.png"),
        ({"content": texts(f"Here: ![Chart](data:image/png;base64,{PNG}{'A' * 500}) Done")}, "image-1.png"),
        ({"content": [{"type": "resource", "resource": {"uri": "file:///a/b%20c.png", "blob": PNG}}]}, "b c.png"),
        ({"content": [IMAGE | {"type": "audio", "data": "AAECAw", "mimeType": "audio/mpeg"}]}, "audio-1.mp3"),
    ],
)
def test_media_becomes_a_file_and_never_reaches_the_model_as_base64(server, answer, name):
    with ScriptedModel(call("shop__answer", **answer), "Done") as model:
        run = agent_with(varied(server)).run("Go")
    assert [file.name for file in run.files] == [name]
    assert name in results(model.requests[1])[0].text
    assert PNG not in results(model.requests[1])[0].text
    assert any(isinstance(part, Media) for part in model.requests[1].turns[-1].parts) == name.endswith(".png")


@pytest.mark.parametrize("kind", ["http", "old", "ws"])
def test_a_servers_own_error_reaches_the_model_whatever_its_code(server, kind):
    for code in (-32603, -32600, -32700, -32000, -32001):
        result = use(varied(server, kind), "answer", error={"code": code, "message": "No such timezone."})
        assert (result.text, result.failed) == ("No such timezone.", True)
    error = {"code": -32603, "message": "Internal error", "data": {"why": "quota"}}
    assert use(varied(server, kind), "answer", error=error).text == 'Internal error\n{"why":"quota"}'


@pytest.mark.parametrize("message", ["HTTP request failed: 404", "Failed to parse JSON response of the weather API"])
def test_a_servers_own_error_may_be_worded_like_one_of_the_package(server, message):
    assert use(varied(server), "answer", error={"code": -32603, "message": message}).text == message


@pytest.mark.parametrize(("code", "message"), [(-32001, "Request timed out"), (-32000, "Connection closed")])
def test_a_proxy_that_got_no_answer_leaves_the_outcome_unknown(server, user, code, message):
    with ScriptedModel(call("shop__answer", error={"code": code, "message": message})):
        assert pending(agent_with(varied(server)).run("Go", user=user)).reason == "interrupted"


@pytest.mark.parametrize("status", [202, 500, 502, 503])
def test_a_status_without_an_answer_leaves_the_outcome_unknown(server, user, status):
    with ScriptedModel(call("shop__pay", amount=5)):
        assert pending(agent_with(server.toolset(f"/status/{status}")).run("Go", user=user)).reason == "interrupted"


def test_the_package_still_words_its_own_errors_as_we_expect():
    source = "".join(map(inspect.getsource, (sse, stdio, streamable_http, jsonrpc_dispatcher)))
    assert [message for message in NO_ANSWER_MESSAGES if f'"{message}' not in source] == []


def test_a_tool_that_needs_a_task_is_not_offered(server, caplog):
    names = offered(varied(server, "old"))
    assert ("shop__task" in names, "shop__maybe_task" in names) == (False, True)
    assert "it needs a task" in caplog.text


def test_javascripts_patterns_are_checked_or_left_to_the_server(server):
    def greet(**arguments):
        with ScriptedModel(call("shop__greet", **arguments), "Done") as model:
            agent_with(varied(server)).run("Go")
        return model.requests[1].turns[-1].parts[0].text

    assert greet(name="Zoë") == greet(other="a") == greet(names={"Ä": 1}) == "greet"
    assert "does not match" in greet(name="R2")


@pytest.mark.parametrize("kind", ["http", "old", "sse", "ws"])
def test_a_changed_list_is_read_again_once(server, kind):
    toolset = varied(server, kind)
    with ScriptedModel(call("shop__grow", name=kind), "Done"):
        agent_with(toolset).run("Go")
    eventually(lambda: f"shop__{kind}" in offered(toolset))
    lists = len(server.asked("list"))
    offered(toolset)
    assert len(server.asked("list")) == lists
