"""A send that is answered with its run's events."""

import pytest

from tests.api.clients import LiveApi, answer_in, events_in, payloads
from tests.support.models import call, script


def send(api, prompt, **fields):
    """The whole response, so it must end by itself."""
    body = {"prompt": prompt, "agent": "api_clerk", **fields}
    response = api.http.post("/api/agent/run", json=body, headers={"Accept": "text/event-stream"})
    return list(events_in(response.iter_lines())) if response.status_code == 200 else response


@pytest.mark.parametrize("visitor", [False, True])
def test_it_gives_the_ids_then_the_answer_and_ends(live, live_site, visitor):
    api, agent = (LiveApi(live_site), "api_greeter") if visitor else (live, "api_clerk")
    first, *events = send(api, script("Hello there"), agent=agent)
    assert (first["type"], answer_in(events)) == ("ACCEPTED", "Hello there")
    assert payloads(events, "STATE_CHANGE")[-1]["state"] == "COMPLETED"
    assert [run["id"] for run in api.history(first["payload"]["threadId"])["runs"]] == [first["payload"]["runId"]]


def test_a_later_turn_has_only_its_own_answer_and_an_edit_a_snapshot(live):
    first = send(live, script("One"))
    thread, message = first[0]["payload"]["threadId"], payloads(first, "MESSAGE_APPENDED")[0]["messageId"]
    assert answer_in(send(live, script("Two"), threadId=thread)) == "Two"
    edited = send(live, script("Three"), threadId=thread, editMessageId=message)
    assert (edited[1]["type"], answer_in(edited)) == ("SNAPSHOT", "Three")


def test_a_repeat_replays_the_first_run(live):
    prompt = script("Once")
    first, again = (send(live, prompt, clientMessageId="same") for _ in range(2))
    assert (again[0]["payload"], answer_in(again)) == (first[0]["payload"], "Once")


def test_it_ends_at_a_card_and_its_cursor_goes_on(live):
    events = send(live, script(call("refund", amount=5), "Refunded"))
    thread, (card,) = events[0]["payload"]["threadId"], payloads(events, "STATUS")[-1]["pendingInputs"]
    live.post("respond", threadId=thread, toolCallId=card["toolCallId"], approved=True)
    assert answer_in(live.replay(thread, cursor=events[-1]["id"])) == "Refunded"


def test_a_refusal_is_json(live):
    response = send(live, " ")
    assert (response.status_code, response.json()["reason"]) == (400, "invalid")
