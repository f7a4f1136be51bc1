"""Whole runs, on a site with a worker."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from agentenkit import send_event
from agentenkit.models import Run, Thread
from tests.api.clients import Api, LiveApi, answer_of, payloads
from tests.support.models import call, script
from tests.support.users import make_user
from tests.testapp.models import Effect

WAITING = "WAITING_FOR_INPUT"


def refunds(thread):
    return [effect.value for effect in Effect.objects.filter(name="refund", key=thread)]


def card(live, step):
    """A thread that waits, and the fields that name its pending input."""
    prompt = script(step, "Done")
    thread = live.start(prompt)
    (pending,) = live.reach(thread, WAITING)["pendingInputs"]
    return prompt, thread, pending, {"threadId": thread, "toolCallId": pending["toolCallId"]}


def test_history_shows_tools_and_keeps_what_is_private(live):
    thread = live.start(script({"reasoning": "Hmm", **call("look_up")}, call("explode"), "Done"))
    history = live.reach(thread)
    assert history["thread"]["state"] == "COMPLETED", Run.objects.get(thread=thread).error_detail
    _asked, reasoning, found, failed, answer = history["entries"]
    assert (reasoning["kind"], reasoning["text"], answer["text"]) == ("reasoning", "Hmm", "Done")
    about = {"toolCallId": found["id"], "toolName": "look_up"}
    assert found["parts"] == [
        {"type": "tool-call", **about, "toolLabel": "Look up", "args": {}, "state": "done", "result": "Found it"},
        {"type": "tool-result", **about, "result": "Found it"},
        {"type": "source", "title": "Manual", "url": "https://example.com/manual"},
    ]
    assert (failed["parts"][0]["state"], list(failed["parts"][0]["result"])) == ("error", ["error"])
    events = live.replay(thread, since=0)
    assert [each["state"] for each in payloads(events, "TOOL_CALL_RESULT")] == ["done", "error"]
    assert "private-" not in f"{history} {events}"


def test_usage_adds_up(live):
    thread = live.start(script("Some words"))
    live.reach(thread)
    usage = live.get("agent/usage", threadId=thread).json()
    tokens = usage["tokens"]
    assert tokens["totalTokens"] == tokens["inputTokens"] + tokens["outputTokens"] > tokens["outputTokens"] > 0
    assert usage["context"]["usedTokens"] > 0


def test_a_failed_run_says_why_without_the_operators_detail(live):
    thread = live.start(script({"fault": 400}))
    history = live.reach(thread)
    (run,), stored = history["runs"], Run.objects.get(thread=thread)
    assert (run["state"], run["error"], run["errorCode"]) == ("FAILED", stored.error, stored.error_code)
    assert stored.error_detail not in f"{history} {live.replay(thread, since=0)}"


def test_edited_arguments_are_validated_run_and_told_to_the_model(live, mock_model):
    prompt, thread, pending, about = card(live, call("refund", amount=50))
    assert (pending["reason"], pending["canRespond"], pending["arguments"]) == ("approval", True, {"amount": 50})
    invalid = live.post("respond", **about, approved=True, arguments={"amount": "lots"})
    assert (invalid.status_code, invalid.json()["delivered"], list(invalid.json()["fields"])) == (
        400,
        False,
        ["amount"],
    )
    assert live.post("respond", **about, approved="yes").status_code == 400
    assert live.post("respond", **about, approved=True, arguments={"amount": 37}).json() == {"delivered": True}
    live.reach(thread)
    assert refunds(thread) == [37]
    assert "37" in mock_model.requests(prompt)[-1]["body"]["messages"][-1]["content"]
    assert [each["approved"] for each in payloads(live.replay(thread, since=0), "HITL_RESPONSE")] == [True]


def test_of_racing_answers_one_wins(live, live_site):
    _prompt, thread, _pending, about = card(live, call("refund", amount=5))
    tabs = [LiveApi(live_site, Thread.objects.get(pk=thread).user) for _ in range(4)]
    approvals = [True, False, True, True]
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda tab, approved: tab.post("respond", **about, approved=approved), tabs, approvals)
        statuses = [answer.status_code for answer in answers]
    assert sorted(statuses) == [200, 409, 409, 409]
    live.reach(thread)
    assert refunds(thread) == [5] * approvals[statuses.index(200)]


def test_a_rejected_call_is_done_and_did_not_run(live):
    _prompt, thread, _pending, about = card(live, call("refund", amount=5))
    live.post("respond", **about, approved=False, reason="Not now")
    part = live.reach(thread)["entries"][1]["parts"][0]
    assert (part["state"], part["result"]["reason"], refunds(thread)) == ("done", "Not now", [])


def test_an_edit_past_the_users_limit_waits_for_a_manager(live, live_site):
    _prompt, thread, first, about = card(live, call("refund", amount=50))
    raised = live.post("respond", **about, approved=True, arguments={"amount": 50_000})
    assert raised.json() == {"delivered": True, "pending": True}
    (pending,) = live.history(thread)["pendingInputs"]
    assert (pending["canRespond"], pending["arguments"]) == (False, {"amount": 50_000})
    assert live.post("respond", **about, approved=True).status_code == 403

    manager = LiveApi(live_site, make_user("testapp.approve_refund"))
    assert manager.get("agent/history", threadId=thread).status_code == 404
    assert manager.post("respond", **about, approved=True, version=first["version"]).status_code == 409
    assert refunds(thread) == []
    assert manager.post("respond", **about, approved=True, version=pending["version"]).status_code == 200
    live.reach(thread)
    assert refunds(thread) == [50_000]


def test_a_viewer_or_a_stranger_cannot_answer(live, configure):
    _prompt, thread, _pending, about = card(live, call("refund", amount=5))
    other = Api(make_user())
    assert other.post("respond", **about, approved=True).status_code == 404
    configure(POLICY="tests.api.test_identity.EveryoneReads")
    assert other.history(thread)["pendingInputs"][0]["canRespond"] is False
    assert other.post("respond", **about, approved=True).status_code == 403


def test_a_question_takes_a_payload(live):
    _prompt, thread, pending, about = card(live, call("ask_colour"))
    assert (pending["question"], pending["schema"]["enum"]) == ("Which colour?", ["red", "blue"])
    assert live.post("respond", **about, approved=True, payload="green").status_code == 400
    live.post("respond", **about, approved=True, payload="blue")
    assert live.reach(thread)["entries"][1]["parts"][0]["result"] == "blue"


def test_a_wait_for_an_event_is_pending_and_nobodys_to_answer(live):
    _prompt, thread, pending, about = card(live, call("await_parcel"))
    assert (pending["reason"], pending["canRespond"]) == ("event", False)
    assert live.post("respond", **about, approved=True).status_code == 409
    send_event("parcel", key=thread, data="Here")
    assert live.reach(thread)["entries"][1]["parts"][0]["result"] == "Here"


@pytest.mark.parametrize("odd", ["\x00", "\ud800"], ids=["nul", "surrogate"])
def test_text_that_postgresql_refuses_is_shown_with_a_replacement(live, odd):
    thread = live.start(f"{odd} {script(call('echo', text=f'a{odd}'), f'b{odd}')}", clientMessageId=odd, more=odd)
    history = live.reach(thread)
    asked, echoed, _answer = history["entries"]
    assert (asked["text"][0], echoed["parts"][0]["result"], answer_of(history)) == ("\ufffd", "a\ufffd", "b\ufffd")
