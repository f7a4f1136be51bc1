"""Approval never comes from the client's word."""

import pytest
from django.test import Client

from agentenkit import testing
from agentenkit.mcp_server import outcomes
from agentenkit.models import AuditRecord, Run, ToolCall
from agentenkit.testing import ScriptedModel, call
from tests.agents.served import pay_back
from tests.mcp.serving.clients import OLD, TASKS, URLS, Local, run_of, text_of
from tests.support.engine import agent_with
from tests.support.users import client_for, make_user
from tests.testapp.models import Effect

SMALL, LARGE = {"key": "k", "amount": 5}, {"key": "k", "amount": 500}
YES = {"action": "accept", "content": {"approved": True}}


@pytest.fixture
def quick_worker(monkeypatch):
    """Works on each run while its request waits."""
    read = outcomes.read

    def work_and_read(user, agent, run_id):
        testing.finish(Run.objects.get(pk=run_id))
        return read(user, agent, run_id)

    monkeypatch.setattr(outcomes, "read", work_and_read)


def test_it_answers_with_an_id_and_a_link_and_check_gives_the_outcome(local):
    waiting = local.call("pay_back", **SMALL)
    data = waiting["structuredContent"]
    assert (data["status"], waiting.get("isError", False), Effect.objects.count()) == ("waiting", False, 0)
    assert data["id"] in text_of(waiting)
    assert "Pay back 5" in client_for(local.user).get(data["url"]).text
    testing.approve(run_of(waiting), local.user)
    assert [text_of(local.finish(waiting)) for _twice in range(2)] == ["Paid back 5"] * 2
    assert Effect.objects.count() == 1
    assert [record.action for record in AuditRecord.objects.order_by("pk")] == ["requested", "approved"]


def approve_by_token(user, route):
    card, headers = ToolCall.objects.get(reason="approval"), {"Authorization": f"Bearer {user.username}"}
    body = {"threadId": str(card.thread_id)}
    if route == "/api/agent/respond":
        body |= {"toolCallId": str(card.pk), "approved": True}
    else:
        entry = {"interruptId": f"{card.pk}:{card.seq}", "status": "resolved", "payload": {"approved": True}}
        body |= {"runId": "r", "messages": [], "resume": [entry]}
    return Client().post(route, body, "application/json", headers=headers)


@pytest.mark.parametrize("route", ["/api/agent/respond", "/agui/served/"])
@pytest.mark.parametrize(
    ("name", "arguments"), [("pay_back", SMALL), ("ask", {"prompt": "Pay"}), ("served_scout", {"task": "Pay"})]
)
def test_the_clients_token_approves_nothing_on_the_other_routes(local, route, name, arguments):
    with ScriptedModel(*([] if name == "pay_back" else [call("pay_back", **SMALL)])):
        local.call(name, **arguments)
    refused = approve_by_token(local.user, route)
    assert (refused.status_code, "another app" in refused.json()["error"]) == (403, True)
    assert ToolCall.objects.get(name="pay_back").waits_for_person


def test_a_token_approves_for_someone_else_or_where_the_site_allows_it(local, configure):
    waiting = local.call("pay_back", **LARGE)
    assert approve_by_token(make_user("testapp.approve_refund"), "/api/agent/respond").status_code == 200
    run_of(waiting).thread.delete()
    configure(MCP_APPROVE_BY_TOKEN=True)
    waiting = local.call("pay_back", **SMALL)
    assert approve_by_token(local.user, "/api/agent/respond").status_code == 200
    assert text_of(local.finish(waiting)) == "Paid back 5"


def test_an_approver_gets_the_card_and_may_edit_it(local):
    waiting, manager = local.call("pay_back", **LARGE), make_user("testapp.approve_refund")
    assert "Pay back 500" in client_for(manager).get(waiting["structuredContent"]["url"]).text
    ToolCall.objects.get().respond(manager, arguments={"key": "k", "amount": 400})
    result = local.finish(waiting)
    assert text_of(result) == "Paid back 400"
    assert "changed this call's arguments" in result["content"][1]["text"]


@pytest.mark.parametrize("status", ["rejected", "timeout"])
def test_a_call_that_is_not_approved_is_an_error(local, status):
    run = run_of(waiting := local.call("pay_back", **SMALL))
    if status == "rejected":
        testing.reject(run, local.user)
    else:
        testing.time_out(run)
    result = local.finish(waiting)
    assert (result["isError"], result["structuredContent"]["status"], Effect.objects.count()) == (True, status, 0)
    assert result["_meta"]["agentenkit/status"] == status


def test_repeating_a_waiting_call_gives_the_same_card(local):
    first = run_of(local.call("pay_back", **SMALL))
    assert run_of(local.call("pay_back", amount=5, key="k")) == first
    assert run_of(local.call("pay_back", key="k", amount=6)) != first
    assert run_of(Local(make_user()).call("pay_back", **SMALL)) != first


def test_the_same_call_for_another_tenant_has_its_own_card(local):
    tenant = ["north"]
    client = Local(local.user, agent_with(pay_back, serve_mcp=True, get_scope=lambda *_: tenant[0]).name)
    first = run_of(client.call("pay_back", **SMALL))
    tenant[0] = "south"
    assert (first.scope, run_of(client.call("pay_back", **SMALL)).scope) == ("north", "south")


@pytest.mark.usefixtures("quick_worker")
def test_an_elicitation_opens_the_card_and_its_response_approves_nothing(local):
    client = Local(local.user, capabilities=URLS)
    asked = client.start("pay_back", **SMALL)
    ((key, request),) = asked["inputRequests"].items()
    assert (request["params"]["mode"], "/chat/?thread=" in request["params"]["url"]) == ("url", True)

    def respond(client=client, arguments=SMALL):
        state = {"requestState": asked["requestState"], "inputResponses": {key: YES}}
        return client.request("tools/call", name="pay_back", arguments=arguments, **state)

    assert respond()["structuredContent"]["status"] == "waiting"
    assert respond(arguments=LARGE)["code"] == respond(Local(make_user()))["code"] == -32602
    assert not Effect.objects.exists()
    ToolCall.objects.get().respond(local.user)
    assert text_of(respond()) == text_of(respond()) == "Paid back 5"
    assert Effect.objects.count() == Run.objects.count() == 1


@pytest.mark.usefixtures("quick_worker")
def test_only_a_client_that_can_open_its_users_card_is_asked_to(local):
    for capabilities, arguments in [({"elicitation": {"form": {}}}, SMALL), (URLS, LARGE)]:
        result = Local(local.user, capabilities=capabilities).start("pay_back", **arguments)
        assert result["structuredContent"]["status"] == "waiting"


def test_a_task_waits_for_the_card_and_its_update_approves_nothing(local):
    client = Local(local.user, capabilities=TASKS | URLS)
    created = client.start("pay_back", **SMALL)
    assert (created["resultType"], created["status"], created["ttlMs"]) == ("task", "working", None)
    task, run = {"taskId": created["taskId"]}, testing.finish(run_of(created))
    waiting = client.request("tasks/get", **task)
    assert (waiting["status"], "/chat/?thread=" in waiting["statusMessage"]) == ("input_required", True)
    updated = client.request("tasks/update", **task, inputResponses=dict.fromkeys(waiting["inputRequests"], YES))
    assert waiting["resultType"] == updated["resultType"] == "complete"
    assert testing.finish(run).status == Run.Status.WAITING
    assert local.request("tasks/get", **task)["code"] == -32021
    for method in ("tasks/get", "tasks/update", "tasks/cancel"):
        assert Local(make_user(), capabilities=TASKS).request(method, **task)["code"] == -32602
    testing.approve(run, local.user)
    done = client.request("tasks/get", **task)
    assert (done["status"], text_of(done["result"])) == ("completed", "Paid back 5")


def test_cancelling_a_task_withdraws_its_card(local):
    client = Local(local.user, capabilities=TASKS)
    task = {"taskId": str(testing.finish(run_of(client.start("pay_back", **SMALL))).pk)}
    client.request("tasks/cancel", **task)
    assert client.request("tasks/get", **task)["status"] == ToolCall.objects.get().status == "cancelled"


def older_task(client, name, **arguments):
    created = client.request("tools/call", name=name, arguments=arguments, task={"ttl": 1000})
    assert (created["task"]["status"], created["task"]["ttl"]) == ("working", None)
    return created, {"taskId": created["task"]["taskId"]}


@pytest.mark.usefixtures("quick_worker")
def test_an_older_client_that_asks_for_a_task_gets_one(local):
    client = Local(local.user, revision=OLD)
    assert client.tools()["pay_back"]["execution"] == {"taskSupport": "optional"}
    assert "execution" not in local.tools()["pay_back"]
    created, task = older_task(client, "pay_back", **SMALL)
    assert "/chat/?thread=" in created["_meta"]["io.modelcontextprotocol/model-immediate-response"]
    waiting = client.request("tasks/get", **task)
    assert (waiting["status"], "/chat/?thread=" in waiting["statusMessage"]) == ("working", True)
    assert client.request("tasks/result", **task)["structuredContent"]["status"] == "waiting"
    for method in ("tasks/get", "tasks/result", "tasks/cancel"):
        assert Local(make_user(), revision=OLD).request(method, **task)["code"] == -32602
    ToolCall.objects.get().respond(local.user)
    done, result = client.request("tasks/get", **task), client.request("tasks/result", **task)
    assert (done["status"], done["ttl"], text_of(result)) == ("completed", None, "Paid back 5")
    assert result["_meta"]["io.modelcontextprotocol/related-task"] == task
    assert client.request("tasks/cancel", **task)["code"] == -32602


@pytest.mark.usefixtures("quick_worker")
def test_an_older_task_fails_with_its_tool_and_can_be_cancelled(local):
    client = Local(local.user, revision=OLD)
    task = older_task(client, "fail", politely=True)[1]
    assert client.request("tasks/get", **task)["status"] == "failed"
    assert client.request("tasks/result", **task)["isError"]
    assert client.request("tasks/cancel", **older_task(client, "pay_back", **SMALL)[1])["status"] == "cancelled"
    for params in ({"name": "missing"}, {"name": 7}):
        assert client.request("tools/call", **params, task={})["code"] == -32602
