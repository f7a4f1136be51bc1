"""A real Pydantic AI agent behind `RemoteAgent`."""

import sys
from pathlib import Path

import aiohttp
import pytest
import requests

from agentenkit import testing
from agentenkit.agui import RemoteAgent
from agentenkit.llm import transport
from agentenkit.models import Message, Step, ToolCall
from tests.agents.api import Researcher, refund
from tests.api.clients import LiveApi, answer_in, until
from tests.support.engine import agent_with
from tests.support.models import call, script
from tests.support.processes import Server, free_port
from tests.support.users import make_user
from tests.support.waiting import eventually
from tests.testapp.models import Effect


@pytest.fixture(scope="module")
def url(mock_model, tmp_path_factory):
    port = free_port()
    command = [sys.executable, Path(__file__).with_name("pydantic_agent.py"), port, mock_model.url]
    with Server(command, tmp_path_factory.mktemp("remote") / "log", port, env={"PYDANTIC_AI_NO_VERSION_CHECK": "1"}):
        yield f"http://127.0.0.1:{port}/"


@pytest.fixture
def seen(url):
    requests.delete(f"{url}seen", timeout=30)
    return lambda what: requests.get(f"{url}seen", timeout=30).json()[what]


@pytest.fixture
def remote(url):
    return agent_with(refund, Researcher, base=RemoteAgent, url=url)


def results(run):
    return [(each.name, each.result) for each in ToolCall.objects.filter(thread=run.thread).order_by("created_at")]


def test_its_reasoning_own_tools_and_answer_are_stored_from_one_request(remote, user, seen, mock_model):
    first = {"reasoning": "Let me look", "text": "One moment", **call("weather", city="Oslo")}
    run = remote.run(script(first, "It is sunny"), user=user)
    assert (run.text, results(run), len(seen("requests"))) == ("It is sunny", [("weather", "Sunny in Oslo")], 1)
    reasoning, text, _call = Message.objects.filter(role="assistant").earliest("seq").content
    assert (reasoning.text, text.text) == ("Let me look", "One moment")

    remote.run(prompt := script("Again"), user=user, thread=run.thread)
    history = mock_model.requests(prompt)[0]["body"]["messages"]
    assert [each["content"] for each in history[1:]] == ["One moment", "Sunny in Oslo", "It is sunny", prompt]
    before, after = (request["body"]["messages"][0]["id"] for request in seen("requests"))
    assert (before, seen("ran")) == (after, ["Oslo"])


def test_our_tools_run_here_with_our_approvals(remote, user, mock_model):
    run = remote.run(prompt := script(call("refund", amount=5), "Done"), user=user)
    assert not Effect.objects.exists()
    assert testing.approve(run, user).text == "Done"
    assert mock_model.requests(prompt)[-1]["body"]["messages"][-1]["content"] == "Refunded 5"


def test_a_subagent_keeps_its_own_model(remote, user, seen):
    run = remote.run(script(call("api_researcher", task=script("Inner")), "Outer"), user=user)
    assert (testing.finish(run).text, len(seen("requests"))) == ("Outer", 2)


def test_its_interrupt_is_our_card_and_takes_edited_arguments(remote, user, seen, mock_model):
    run = remote.run(script(call("pay", amount=50), "Done"), user=user)
    card = testing.pending(run)
    assert (card.name, card.reason, card.arguments, seen("ran")) == ("pay", "approval", {"amount": 50}, [])
    assert testing.approve(run, user, arguments={"amount": 37}).text == "Done"
    assert (seen("ran"), results(run)) == ([37], [("pay", {"status": "approved"}), ("pay_result", "Paid 37")])

    remote.run(prompt := script("Again"), user=user, thread=run.thread)
    _asked, made, result, *_rest = mock_model.requests(prompt)[0]["body"]["messages"]
    assert (made["tool_calls"][0]["function"]["arguments"], result["content"]) == ('{"amount":37}', "Paid 37")
    assert seen("ran") == [37]


def test_one_step_with_its_own_call_ours_and_an_interrupt(remote, user, seen):
    calls = [
        *call("weather", city="Oslo")["calls"],
        *call("pay", amount=1)["calls"],
        *call("refund", amount=2)["calls"],
    ]
    run = remote.run(script({"calls": calls}, "Done"), user=user)
    testing.approve(run, user, tool="refund")
    assert testing.approve(run, user, tool="pay").text == "Done"
    assert (seen("ran"), Effect.objects.count()) == (["Oslo", 1], 1)


def test_a_rejection_reaches_it_with_its_reason(remote, user, seen, mock_model):
    run = remote.run(prompt := script(call("pay", amount=50), "Done"), user=user)
    assert (testing.reject(run, user, reason="Too much").text, seen("ran")) == ("Done", [])
    assert mock_model.requests(prompt)[-1]["body"]["messages"][-1]["content"] == "Too much"


def test_an_expired_or_stopped_card_is_cancelled(remote, user, seen):
    run = remote.run(script(call("pay", amount=50), "Done"), user=user)
    assert testing.time_out(run).text == "Done"
    remote.run(script(call("pay", amount=60), "Never"), user=user, thread=run.thread).stop()
    assert remote.run(script("Next"), user=user, thread=run.thread).text == "Next"
    assert (remote.run(script("Last"), user=user, thread=run.thread).text, seen("ran")) == ("Last", [])


@pytest.mark.parametrize(("at", "state"), [("model_answered", "FAILED"), ("answer_committed", "COMPLETED")])
def test_a_crash_never_makes_it_run_an_approved_call_twice(remote, user, seen, at, state):
    run = remote.run(script(call("pay", amount=50), "Done"), user=user)
    testing.pending(run).respond(user)
    assert (testing.resume(testing.crash(run, at=at)).status, seen("ran")) == (state, [50])


def test_hooks_set_headers_context_and_props_and_no_header_is_stored(url, user, seen):
    class Personal(RemoteAgent):
        name = "agui_personal"
        url = "unset"

        def get_headers(self, ctx):
            return {"Authorization": f"Bearer secret-{ctx.user.pk}"}

        def get_context(self, ctx):
            return {"The plan": {"seats": 3}}

        def get_forwarded_props(self, ctx):
            return {"user": ctx.user.username}

    Personal.url = f"{url}?status=401"
    run = testing.finish(Personal.enqueue("Hi", user=user))
    (request,) = seen("requests")
    assert request["headers"]["authorization"] == f"Bearer secret-{user.pk}"
    assert request["body"]["context"] == [{"description": "The plan", "value": '{"seats":3}'}]
    assert request["body"]["forwardedProps"] == {"user": user.username}
    assert run.error_code == "model_credentials"
    assert "secret" not in f"{run.error_detail} {list(Step.objects.values())}"


@pytest.mark.parametrize(
    ("status", "code", "attempts"),
    [(503, "model_unavailable", 3), (500, "remote_broken", 1), (200, "remote_protocol", 1)],
)
def test_only_a_request_that_cannot_have_begun_is_sent_again(url, user, seen, configure, status, code, attempts):
    configure(RETRY_SECONDS=0.01, BACKGROUND_RETRY_SECONDS=0)
    run = testing.finish(agent_with(base=RemoteAgent, url=f"{url}?status={status}").enqueue("Hi", user=user))
    assert (run.error_code, len(seen("requests"))) == (code, attempts)


def test_an_agent_that_cannot_be_reached_is_unavailable(user, configure):
    configure(RETRY_SECONDS=0.01, BACKGROUND_RETRY_SECONDS=0)
    agent = agent_with(base=RemoteAgent, url=f"http://127.0.0.1:{free_port()}/")
    assert testing.finish(agent.enqueue("Hi", user=user)).error_code == "model_unavailable"


@pytest.mark.parametrize("fault", ["timeout", "proxy"])
def test_any_failure_to_connect_is_tried_again(url, user, configure, monkeypatch, fault):
    async def time_out(*arguments, **options):
        raise aiohttp.ConnectionTimeoutError

    configure(RETRY_SECONDS=0.01, BACKGROUND_RETRY_SECONDS=0)
    if fault == "timeout":
        monkeypatch.setattr(aiohttp.TCPConnector, "connect", time_out)
    else:
        monkeypatch.setattr(transport._transport(), "_proxy_for", lambda *address: f"http://127.0.0.1:{free_port()}")
    run = testing.finish(agent_with(base=RemoteAgent, url=url).enqueue("Hi", user=user))
    assert (run.error_code, Step.objects.count()) == ("model_unavailable", 3)


def test_a_header_may_have_accents(url, user, seen):
    agent = agent_with(base=RemoteAgent, url=url, get_headers=lambda self, ctx: {"X-User": "José"})
    agent.run(script("Hi"), user=user)
    assert seen("requests")[0]["headers"]["x-user"].encode("latin-1").decode() == "José"


def test_on_a_site_it_streams_waits_and_stops(live_site, url, seen, mock_model):
    api = LiveApi(live_site, make_user())
    prompt = script(call("pay", amount=50), {"words": 400, "rate": 20})
    thread = api.start(prompt, agent="agui_proxy", url=url)
    (card,) = api.reach(thread, "WAITING_FOR_INPUT")["pendingInputs"]
    with api.stream(thread, since=0) as stream:
        api.post("respond", threadId=thread, toolCallId=card["toolCallId"], approved=True, arguments={"amount": 37})
        assert answer_in(until(stream, "TEXT_DELTA"))
    api.post("control", threadId=thread)
    assert (api.reach(thread)["entries"][-1]["ending"], seen("ran")) == ("stopped", [37])
    assert eventually(lambda: mock_model.requests(prompt)[-1]["end"]) == "closed by client"
