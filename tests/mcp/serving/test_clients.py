"""The official clients, against a site with two web processes."""

import asyncio
from itertools import cycle
from urllib.parse import urlsplit

import pytest
from mcp import types

from agentenkit.models import Step, ToolCall
from tests.mcp.serving.clients import NEW, OLD, TASKS, TOKENS, URLS, connected, text_of, typescript
from tests.support.models import script
from tests.support.processes import Server, free_port
from tests.support.users import make_user
from tests.testapp.models import Effect

MODES = {NEW: "auto", OLD: "legacy"}


@pytest.fixture(scope="module")
def _site(new_site):
    with new_site(agentenkit={"AUTHENTICATE": TOKENS}) as site:
        port = free_port()
        command = ["django", "runserver", "--noasgi", "--noreload", f"127.0.0.1:{port}"]
        site.wsgi = site.spawn(Server, "wsgi", command, port=port).wait_until_ready()
        site.mcp = f"{site.url}/mcp/served/"
        yield site


@pytest.fixture
def site(_site, attach):
    return attach(_site)


def approve_at(url, site, user):
    """The link shows the card, and nothing has run."""
    assert "Pay back 5" in site.http(user).get(urlsplit(url)._replace(scheme="", netloc="").geturl()).text
    assert not Effect.objects.filter(key=user.username).exists()
    ToolCall.objects.get(run__user=user, status="waiting").respond(user)


@pytest.mark.parametrize("revision", MODES)
def test_the_python_client_is_served_by_each_process_in_turn(site, revision):
    user, ports = make_user(), cycle([site.port, site.wsgi.port])

    async def to_the_next_process(request):
        request.url = request.url.copy_with(port=next(ports))

    async def use():
        async with connected(site.mcp, user, [to_the_next_process], mode=MODES[revision]) as client:
            assert client.protocol_version == revision
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            assert tools["add"].annotations.read_only_hint
            assert (await client.call_tool("add", {"a": 2})).structured_content == {"sum": 3}
            assert (await client.call_tool("add", {"a": "many"})).is_error
            assert {"image", "resource"} < {each.type for each in (await client.call_tool("report")).content}
            waiting = (await client.call_tool("pay_back", {"key": user.username, "amount": 5})).structured_content
            await asyncio.to_thread(approve_at, waiting["url"], site, user)
            assert (await client.call_tool("check", {"id": waiting["id"]})).content[0].text == "Paid back 5"
            assert (await client.call_tool("ask", {"prompt": script("Hello")})).content[0].text == "Hello"

    asyncio.run(use())
    assert Effect.objects.filter(key=user.username).count() == Step.objects.filter(run__user=user).count() == 1
    assert "session manager" not in str(site.logs())


def test_the_python_client_opens_the_card(site):
    user = make_user()

    async def open_card(context, params):
        await asyncio.to_thread(approve_at, params.url, site, user)
        return types.ElicitResult(action="accept")

    async def use():
        async with connected(site.mcp, user, elicitation_callback=open_card) as client:
            return await client.call_tool("pay_back", {"key": user.username, "amount": 5})

    assert asyncio.run(use()).content[0].text == "Paid back 5"


@pytest.mark.once
@pytest.mark.usefixtures("node_modules")
@pytest.mark.parametrize("revision", MODES)
def test_the_typescript_client(site, revision):
    user = make_user()
    with typescript(url=site.mcp, token=user.username, revision=revision) as client:
        listed = client.read()
        assert (listed["revision"], listed["tools"][0]["name"]) == (revision, "add")
        assert client.call("add", a=2)["structuredContent"] == {"sum": 3}
        assert {"image", "resource"} < {each["type"] for each in client.call("report")["content"]}
        waiting = client.call("pay_back", key=user.username, amount=5)["structuredContent"]
        approve_at(waiting["url"], site, user)
        assert text_of(client.call("check", id=waiting["id"])) == "Paid back 5"
        assert text_of(client.call("ask", prompt=script("Hello"))) == "Hello"


@pytest.mark.once
@pytest.mark.usefixtures("node_modules")
@pytest.mark.parametrize(("capabilities", "kind"), [(URLS, None), (URLS | TASKS, "task")], ids=["elicitation", "task"])
def test_the_typescript_client_opens_the_card(site, capabilities, kind):
    user = make_user()
    with typescript(url=site.mcp, token=user.username, revision=NEW, capabilities=capabilities) as client:
        client.read()
        approve_at(client.call("pay_back", key=user.username, amount=5)["open"], site, user)
        result = client.send("opened")
    assert (text_of(result), result.get("kind")) == ("Paid back 5", kind)


@pytest.mark.once
@pytest.mark.usefixtures("node_modules")
def test_the_typescript_client_has_tasks_in_the_older_revision(site):
    with typescript(url=site.mcp, token=make_user().username, revision=OLD, capabilities={"tasks": {}}) as client:
        client.read()
        result = client.call("add", a=2)
    assert (result["structuredContent"], result["kind"]) == ({"sum": 3}, "task")
