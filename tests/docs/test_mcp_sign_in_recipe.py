"""The official MCP clients sign in to the quick start's project, with django-oauth-toolkit and a browser."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from queue import Queue

import httpx2
import pytest
import requests
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client

from tests.docs.blocks import MCP_RECIPE
from tests.install.projects import QUICKSTART, Project, log_in, require
from tests.mcp.serving.clients import OLD, request_for, text_of, typescript
from tests.support.processes import Server
from tests.support.users import PASSWORD

pytestmark = pytest.mark.once

SET_UP = """
from django.core.management import call_command
call_command("migrate")
call_command("createsuperuser", username="sam", email="", interactive=False)
AccessToken.objects.create(user=User.objects.get(), token="any-address", scope="mcp", expires="2999-01-01T00:00Z")
"""
MORE = """
class Other(Account):
    name = "other"
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory, mock_model):
    require("oauth2_provider")
    with Project(tmp_path_factory.mktemp("sign-in"), model_url=mock_model.url) as project:
        project.follow(QUICKSTART)
        project.follow(MCP_RECIPE)
        project.add("mysite/agents.py", MORE)
        project.add("mysite/urls.py", "urlpatterns += [path('api/', include('agentenkit.api.urls'))]\n")
        project.shell(SET_UP)
        project.spawn(
            Server, "web", "manage.py", "runserver", "--noreload", project.port, port=project.port
        ).wait_until_ready()
        yield project


def agree(browser, project, url):
    page = browser.open(project, "/admin/login/")
    page.goto(url)
    log_in(page, "sam")
    page.get_by_text("Use this site's assistants and their tools as you").wait_for()
    page.get_by_role("button", name="Authorize").click()
    page.wait_for_url("**/callback?*")
    return page


def test_the_python_client_signs_in_and_its_token_is_good_for_no_other_agent(project, browser):
    urls, headers = Queue(), {}

    async def open_url(url):
        urls.put(url)

    async def note_token(request):
        headers["Authorization"] = request.headers.get("Authorization")

    async def call():
        auth, hooks = BrowserAuth("Python", open_url=open_url), {"request": [note_token]}
        async with (
            asyncio.timeout(90),
            httpx2.AsyncClient(auth=auth, timeout=60, trust_env=False, event_hooks=hooks) as http,
            Client(streamable_http_client(f"{project.url}/mcp/account/", http_client=http)) as client,
        ):
            return await client.call_tool("change_name", {"first_name": "Py"})

    def status(agent):
        body, routing = request_for(None, "tools/list", {})
        return requests.post(
            f"{project.url}/mcp/{agent}/", json=body, headers=routing | headers, timeout=30
        ).status_code

    with ThreadPoolExecutor() as pool:
        calling = pool.submit(asyncio.run, call())
        page = agree(browser, project, urls.get(timeout=60))
        assert calling.result().structured_content["status"] == "waiting"
    assert (status("account"), status("other")) == (200, 401)
    page.goto(f"{project.url}/o/authorized_tokens/")
    page.get_by_role("listitem").filter(has_text="Python").get_by_role("link", name="revoke").click()
    page.get_by_role("button", name="Delete").click()
    page.wait_for_url("**/authorized_tokens/")
    assert status("account") == 401


@pytest.mark.usefixtures("node_modules")
def test_the_typescript_client_signs_in_and_its_user_approves_in_the_browser(project, browser):
    """In the other revision than the Python client, and at the address without its slash."""
    with typescript(url=f"{project.url}/mcp/account", revision=OLD, redirectUrl=f"{project.url}/callback") as client:
        page = agree(browser, project, client.read()["open"])
        assert [tool["name"] for tool in client.send(page.url)["tools"]] == ["change_name", "ask", "check"]
        waiting = client.call("change_name", first_name="Ty")["structuredContent"]
        page.goto(waiting["url"])
        with page.expect_response("**/respond/"):
            page.get_by_role("button", name="Approve", exact=True).click()
        assert text_of(client.call("check", id=waiting["id"])) == "Changed."


@pytest.mark.parametrize("grant", ["password", "client_credentials"])
def test_a_client_gets_nothing_without_a_persons_consent(project, grant):
    made = requests.post(f"{project.url}/o/register/", json={"grant_types": [grant]}, timeout=30).json()
    form = {"grant_type": grant, "username": "sam", "password": PASSWORD}
    given = requests.post(f"{project.url}/o/token/", form, auth=(made["client_id"], made["client_secret"]), timeout=30)
    for token in (given.json().get("access_token"), made["registration_access_token"]):
        headers = {"Authorization": f"Bearer {token}"}
        assert requests.post(f"{project.url}/mcp/account/", json={}, headers=headers, timeout=30).status_code == 401


def test_a_token_that_names_no_address_is_still_refused_where_cards_are_answered(project):
    body, headers = request_for(None, "tools/list", {})
    headers["Authorization"] = "Bearer any-address"
    statuses = [
        requests.post(project.url + path, json=body, headers=headers, timeout=30).status_code
        for path in ("/mcp/account/", "/api/agent/respond")
    ]
    assert statuses == [200, 401]
