import asyncio
import json
import threading
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from django.conf import settings
from django.contrib.auth.models import User
from django.core.handlers.asgi import ASGIHandler
from django.db.backends.signals import connection_created

from agentenkit import bus
from agentenkit.api import sse
from agentenkit.api.renderer import MAX_BYTES
from agentenkit.models import Thread
from tests.api.clients import TOKENS, LiveApi, answer_in, answer_of, ends, payloads, until
from tests.support.models import call, script
from tests.support.users import make_user


def test_a_client_with_no_cursor_gets_a_snapshot_and_then_the_rest(live):
    thread = live.start(script({"words": 60, "rate": 100}))
    events = live.replay(thread)
    assert events[0]["type"] == "SNAPSHOT"
    assert answer_in(events) == answer_of(live.reach(thread)) != ""


def test_a_stream_resumes_from_every_cursor_with_each_word_once(live):
    thread = live.start(script({"reasoning": "Let me see", "text": "One moment. ", **call("ask_colour")}, "x"))
    live.reach(thread, "WAITING_FOR_INPUT")
    live.post("control", threadId=thread)
    steps = [{"reasoning": "Let me see", "text": "Moment… 🙂 ", "rate": 20, **call("echo", text="x")}]
    with live.stream(thread, cursor=live.history(thread)["cursor"]) as stream:
        live.start(script(*steps, {"words": 60, "rate": 50}), threadId=thread, clientMessageId="mine")
        events = until(stream, ends)
    answer = answer_in(events)
    assert "One moment. " + answer == answer_of(live.history(thread))
    assert len(payloads(events, "TEXT_DELTA")) > 3
    assert "".join(each["text"] for each in payloads(events, "REASONING_DELTA")) == "Let me see"
    assert payloads(events, "MESSAGE_APPENDED")[0]["clientMessageId"] == "mine"
    first, *_between, last = payloads(events, "STATE_CHANGE")
    assert (first["state"], last["state"], last["runId"]) == ("QUEUED", "COMPLETED", first["runId"])
    assert last["startedAt"] < last["endedAt"]

    def facts(events):
        return [(each["type"], each["id"]) for each in events if not each["type"].endswith(("DELTA", "STATUS"))]

    for count in range(1, len(events)):
        resumed = events[:count] + live.replay(thread, since=0, headers={"Last-Event-ID": events[count - 1]["id"]})
        assert (answer_in(resumed), facts(resumed)) == (answer, facts(events))


def test_a_client_that_keeps_reconnecting_while_the_answer_streams_gets_each_word_once(live):
    thread = live.start(script({"words": 300, "rate": 100}))
    events = []
    while not any(map(ends, events)):
        with live.stream(thread, cursor=events[-1]["id"] if events else "0") as stream:
            events += until(stream, lambda event: event["type"] != "STATUS")
    assert not payloads(events, "SNAPSHOT")
    assert answer_in(events) == answer_of(live.history(thread))


def test_an_answer_that_was_cut_and_tried_again_is_replaced(live):
    thread = live.start(script({"words": 40, "rate": 50, "fault": "cut", "times": 1}))
    assert answer_in(live.replay(thread, since=0)) == answer_of(live.history(thread)) != ""


@pytest.mark.parametrize("cursor", ["nonsense", "-1", "999999 - 0", "1 unknown 5", "9" * 30])
def test_a_cursor_that_cannot_be_continued_gets_a_snapshot(live, cursor):
    thread = live.start(script("Hello there"))
    history = live.reach(thread)
    with live.stream(thread, cursor=cursor) as stream:
        assert until(stream, "SNAPSHOT")[-1]["payload"] == history


def test_a_stream_goes_on_after_the_last_message_that_a_client_has(live):
    thread = live.start(script("Hello there"))
    events = live.replay(thread, lastMessageId=live.reach(thread)["entries"][0]["id"])
    assert (events[0]["payload"]["state"], answer_in(events)) == ("QUEUED", "Hello there")


def test_an_answer_in_one_piece_is_a_text_result(live):
    events = live.replay(live.start(script("All at once"), agent="api_unstreamed"), since=0)
    assert ([each["text"] for each in payloads(events, "TEXT_RESULT")], answer_in(events)) == (["All at once"], "")


def test_a_subagents_text_and_state_are_not_the_roots(live):
    thread = live.start(script(call("api_researcher", task=script(call("echo", text="x"), "Inner")), "Outer"))
    events = live.replay(thread, since=0)
    history = live.history(thread)
    (subagent,), (run,) = history["subagents"], history["runs"]
    assert answer_in(events) == answer_of(history) == "Outer"
    assert {each["runId"] for each in payloads(events, "STATE_CHANGE")} == {run["id"]}
    assert "".join(each["text"] for each in payloads(events, "SUBAGENT_DELTA")) == answer_of(subagent) == "Inner"
    assert (subagent["parentToolCallId"], subagent["state"]) == (history["entries"][1]["id"], "COMPLETED")


def test_state_custom_events_and_deletion_reach_the_stream(live):
    thread = live.start(script(call("write", status="sent"), "Done"))
    with live.stream(thread, since=0) as stream:
        events = until(stream, ends)
        assert payloads(events, "SHARED_STATE") == [{"sharedState": {"draft": "", "status": "sent"}}]
        assert [(each["name"], each["value"]) for each in payloads(events, "CUSTOM")] == [
            ("written", {"status": "sent"})
        ]
        live.call("DELETE", "threads", {"threadId": thread})
        assert list(stream)[-1]["type"] == "THREAD_DELETED"


def test_a_stream_ends_at_logout(live):
    with live.stream(live.start()) as stream:
        until(stream, ends)
        live.http.post("/accounts/logout/")
        assert list(stream)[-1]["type"] == "ACCESS_LOST"


@pytest.mark.once
@pytest.mark.parametrize("mode", ["embedded", "wsgi"])
def test_a_token_client_follows_on_a_site_with_awkward_settings(make_site, mode):
    middleware = [
        "django.middleware.gzip.GZipMiddleware",
        *settings.MIDDLEWARE,
        "django.contrib.auth.middleware.LoginRequiredMiddleware",
    ]
    awkward = {"MIDDLEWARE": middleware, "USE_TZ": False, "TIME_ZONE": "Asia/Tokyo"}
    live = LiveApi(make_site(mode=mode, agentenkit={"AUTHENTICATE": TOKENS}, settings=awkward))
    user = make_user(last_name="token")
    live.http.cookies.clear()
    live.http.headers["Authorization"] = "Bearer token"
    thread = live.start(script({"words": 40, "rate": 50}))
    with live.stream(thread, since=0) as stream:
        events = until(stream, ends)
        history = live.history(thread)
        assert answer_in(events) == answer_of(history) != ""
        ended = events[-1]["payload"]["endedAt"]
        assert ended == history["runs"][0]["endedAt"]
        assert abs(datetime.fromisoformat(ended) - datetime.now(UTC)) < timedelta(minutes=5)
        User.objects.filter(pk=user.pk).update(last_name="revoked")
        stored = Thread.objects.get(pk=thread)
        stored.emit("news", durable=True)
        # A token is trusted for a second, so the first events may still come.
        until(stream, lambda event: event["type"] == "ACCESS_LOST" or stored.emit("news", durable=True))
        assert not list(stream)


FROM_ANOTHER_ORIGIN = """async ([api, prompt]) => {
    const headers = {"Authorization": "Bearer token", "Content-Type": "application/json"};
    const body = JSON.stringify({agent: "api_clerk", prompt});
    const {threadId} = await (await fetch(`${api}/run`, {method: "POST", headers, body})).json();
    const response = await fetch(`${api}/stream?threadId=${threadId}`, {headers: {...headers, "Last-Event-ID": "0"}});
    let read = "";
    for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
        if ((read += text).includes("COMPLETED")) return read;
    }
}"""


@pytest.mark.once
def test_a_page_on_another_origin_sends_and_follows(make_site, browser, mock_model):
    other = SimpleNamespace(url=mock_model.url.removesuffix("/v1"))
    site = make_site(agentenkit={"AUTHENTICATE": TOKENS, "CORS_ORIGINS": [other.url]})
    make_user(last_name="token")
    page = browser.open(other, "/requests?match=nothing", None)
    assert "TEXT_DELTA" in page.evaluate(FROM_ANOTHER_ORIGIN, [f"{site.url}/api/agent", script("Hello")])


class Connection:
    """One stream through Django's ASGI handler, in this process."""

    def __init__(self, api, thread):
        cookie = f"sessionid={api.client.cookies['sessionid'].value}".encode()
        scope = {"type": "http", "method": "GET", "path": "/api/agent/stream"}
        scope |= {
            "query_string": f"threadId={thread}".encode(),
            "headers": [(b"host", b"testserver"), (b"cookie", cookie)],
        }
        self.inbound, self.outbound = asyncio.Queue(), asyncio.Queue()
        self.inbound.put_nowait({"type": "http.request"})
        self.task = asyncio.create_task(ASGIHandler()(scope, self.inbound.get, self.outbound.put))

    async def read(self, wanted):
        while wanted not in (await self.outbound.get()).get("body", b""):
            pass

    async def close(self):
        self.inbound.put_nowait({"type": "http.disconnect"})
        await self.task


def request_threads():
    return {each for each in threading.enumerate() if each.name.startswith("ThreadPoolExecutor")}


@pytest.mark.django_db(transaction=True)
def test_idle_streams_get_heartbeats_and_hold_no_thread_or_connection(api, monkeypatch):
    monkeypatch.setattr(sse, "HEARTBEAT_SECONDS", 0.05)
    thread = api.start()
    api.post("control", threadId=thread)
    opened, before = [], request_threads()

    def note(connection, **kwargs):
        opened.append(connection)

    async def idle():
        streams = [Connection(api, thread) for _ in range(10)]
        for stream in streams:
            await stream.read(b": heartbeat")
        while request_threads() - before or any(each.connection for each in opened):
            await asyncio.sleep(0.01)
        assert not any(stream.task.done() for stream in streams)
        for stream in streams:
            await stream.close()

    connection_created.connect(note)
    asyncio.run(asyncio.wait_for(idle(), 30))
    assert len(opened) >= 10


@pytest.mark.django_db(transaction=True)
def test_a_client_that_reads_nothing_costs_a_bounded_amount(api):
    thread = api.start()

    async def flood():
        stream = Connection(api, thread)
        await stream.read(b"SNAPSHOT")
        while not stream.task.done():
            bus.post(bus.Live(thread, "noise", json.dumps("x" * 50_000)))
            await asyncio.sleep(0.001)
        return sum(len(stream.outbound.get_nowait().get("body", b"")) for _ in range(stream.outbound.qsize()))

    assert MAX_BYTES * 0.9 < asyncio.run(asyncio.wait_for(flood(), 30)) < MAX_BYTES + 100_000


def test_a_run_that_a_budget_ends_says_so(live):
    steps = [{"words": 1000, **call("echo", text="x")}] * 10
    events = live.replay(live.start(script(*steps), agent="api_frugal"), since=0)
    (refused,) = payloads(events, "RUN_REFUSED")
    last = events[-1]["payload"]
    assert (refused["reason"], refused["runId"], last["state"]) == ("billing", last["runId"], "FAILED")
    assert refused["error"]
