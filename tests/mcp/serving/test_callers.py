"""Who may call, and how a client learns to sign in."""

import re

import pytest
from django.test import Client

from agentenkit import Policy, Refused
from agentenkit.checks.settings import check_settings
from agentenkit.mcp_server import outcomes
from agentenkit.models import Thread, ToolCall
from tests.agents.served import pay_back
from tests.mcp.serving.clients import NEW, OLD, Local, request_for, run_of
from tests.support.engine import agent_with
from tests.support.users import client_for, make_user


class ReadAll(Policy):
    def threads(self, user):
        return Thread.objects.all()


def session_user(request):
    return request.user


@pytest.mark.parametrize("address", ["/mcp/served/", "/mcp/served"])
@pytest.mark.parametrize("method", ["get", "post"])
def test_a_401_leads_to_the_metadata(local, address, method):
    response = getattr(Client(), method)(address)
    assert response.status_code == 401
    (url,) = re.fullmatch(r'Bearer resource_metadata="(.+)"', response["WWW-Authenticate"]).groups()
    metadata = Client().get(url).json()
    assert (metadata["resource"], metadata["authorization_servers"]) == (
        f"http://testserver{address}",
        ["http://testserver"],
    )


def test_the_metadata_can_name_another_provider(local, configure):
    configure(MCP_RESOURCE_METADATA={"authorization_servers": ["https://id.example.com"]})
    assert Client().get("/mcp/served/resource-metadata").json()["authorization_servers"] == ["https://id.example.com"]


@pytest.mark.parametrize("function", [None, f"{__name__}.session_user"])
def test_a_cookie_never_signs_in(user, configure, function):
    configure(AUTHENTICATE=function)
    body, headers = request_for(None, "tools/list", {})
    assert client_for(user).post("/mcp/served/", body, "application/json", headers=headers).status_code == 401


def test_a_foreign_origin_is_refused(local, configure, settings):
    def status(origin):
        return local.post("tools/list", {"Origin": origin}).status_code

    configure(CORS_ORIGINS=["https://app.example.com"])
    origins = ["http://testserver", "https://app.example.com", "https://other.example.com", "null"]
    assert list(map(status, origins)) == [200, 200, 403, 403]
    settings.ALLOWED_HOSTS = ["*"]
    assert status("http://testserver") == 403


def test_only_an_agent_that_opts_in_is_served_and_only_to_those_with_access(local):
    for name in ("api_clerk", "missing"):
        assert Local(local.user, name).post("tools/list").status_code == 404
    assert Local(local.user, agent_with(serve_mcp=True, access="staff").name).post("tools/list").status_code == 403
    assert Local(None, agent_with(serve_mcp=True, access="anyone").name).post("tools/list").status_code == 401


def test_check_takes_only_ones_own_id_even_from_a_reader_of_the_thread(local, configure):
    configure(POLICY=f"{__name__}.ReadAll")
    run = run_of(local.call("report"))
    other_agent = Local(local.user, agent_with(serve_mcp=True).name)
    for client, run_id in [(Local(make_user()), run.pk), (other_agent, run.pk), (local, "nonsense")]:
        assert client.start("check", id=str(run_id))["structuredContent"]["reason"] == "not_found"


def test_someone_who_lost_access_gets_no_outcome_and_their_call_does_not_run(local):
    user = make_user("testapp.request_refund")
    client = Local(user, agent_with(pay_back, serve_mcp=True, access="testapp.request_refund").name)
    run = run_of(client.call("pay_back", key="k", amount=500))
    user.user_permissions.clear()
    assert client.post("tools/call", name="check", arguments={"id": str(run.pk)}).status_code == 403
    with pytest.raises(Refused, match="no longer"):
        ToolCall.objects.get().respond(make_user("testapp.approve_refund"))


def test_a_token_that_is_revoked_during_the_wait_gets_only_the_id(local, configure, monkeypatch):
    configure(MCP_WAIT_SECONDS=30)
    read, reads = outcomes.read, []

    def revoke_and_read(user, agent, run_id):
        reads.append(run_id)
        type(user).objects.update(username="renamed")
        return read(user, agent, run_id)

    monkeypatch.setattr(outcomes, "POLL_SECONDS", 0)
    monkeypatch.setattr(outcomes, "read", revoke_and_read)
    assert local.start("add", a=1)["structuredContent"]["status"] == "working"
    assert len(reads) == 1


def test_what_the_site_lacks_is_named(local, configure, monkeypatch):
    configure(AUTHENTICATE=None)
    assert "AUTHENTICATE" in local.post("tools/list").json()["error"]
    monkeypatch.setattr("agentenkit.checks.settings.find_spec", lambda name: None)
    assert [each.id for each in check_settings()] == ["agentenkit.E010"]


@pytest.mark.parametrize("revision", [NEW, OLD])
def test_there_is_no_session_and_no_stream(local, revision):
    local.options["revision"] = revision
    response = local.post("tools/list")
    assert ("Mcp-Session-Id" in response, response.cookies) == (False, {})
    headers = request_for(local.user, "tools/list", {}, revision=revision)[1]
    assert Client().get(local.url, headers=headers).status_code == 405
