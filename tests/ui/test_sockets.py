import asyncio
import json
import re
import time
import uuid
from contextlib import contextmanager, suppress
from html import unescape

import pytest
from channels.routing import URLRouter
from channels.testing import WebsocketCommunicator
from django.http import HttpRequest
from django.urls import path
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from agentenkit import bus, feed
from agentenkit.access import Visitor
from agentenkit.models import Message, Thread
from agentenkit.parts import Text
from agentenkit.routing import websocket_urlpatterns
from agentenkit.ui import base_consumer
from agentenkit.ui.consumers import ChatConsumer
from tests.support.models import script
from tests.support.users import make_user


@contextmanager
def socket(site, http, thread, query="cursor=0"):
    url = f"{site.ws_url}/chat/agentenkit/live/?thread={thread}&{query}"
    with connect(url, additional_headers=http.socket_headers, proxy=None) as connection:
        yield connection


def read_until(connection, text):
    frames = [connection.recv(30)]
    while text not in frames[-1]:
        if frames[-1].startswith("?"):
            connection.send(frames[-1])
        frames.append(connection.recv(30))
    return frames


def send(http, thread, prompt):
    form = {"thread": thread, "new": "1", "agent": "helper", "prompt": prompt}
    assert http.post("/chat/send/", data=form, headers={"Agentenkit": "en"}).status_code == 200


def ends(connection):
    frames, deadline = [], time.monotonic() + 30
    with suppress(ConnectionClosed):
        while True:
            frames.append(connection.recv(deadline - time.monotonic()))
    return "".join(frames)


def opens(application, where, **headers):
    async def attempt():
        pairs = [(name.encode(), value.encode()) for name, value in {"host": "localhost:8000", **headers}.items()]
        communicator = WebsocketCommunicator(application, where, pairs)
        accepted, _ = await communicator.connect(30)
        await communicator.disconnect(timeout=30)
        return accepted

    return asyncio.run(attempt())


@pytest.mark.parametrize(
    ("headers", "accepted"),
    [
        ({"origin": "http://localhost:8000"}, True),
        ({"origin": "https://localhost:8000"}, True),
        ({"origin": "https://app.trusted.example"}, True),
        ({"origin": "https://trusted.example"}, True),
        ({"origin": "https://exact.example:8443"}, True),
        ({"origin": "https://exact.example"}, False),
        ({"origin": "https://untrusted.example"}, False),
        ({"origin": "https://app.trusted.example:8443"}, False),
        ({"origin": "https://app.trusted.example.other.example"}, False),
        ({"origin": "https://other.example/.trusted.example"}, False),
        ({"origin": "http://localhost:8001"}, False),
        ({"origin": "http://app.trusted.example"}, False),
        ({"origin": "http://other.example", "host": "other.example"}, False),
        ({"origin": "null"}, False),
        ({}, False),
    ],
)
def test_the_socket_opens_only_for_the_sites_own_pages(headers, accepted, settings):
    settings.CSRF_TRUSTED_ORIGINS = ["https://*.trusted.example", "https://exact.example:8443"]
    assert opens(URLRouter(websocket_urlpatterns), "/chat/agentenkit/live/", **headers) is accepted


@pytest.mark.parametrize("prefix", ["/", "/de/help/desk/"])
def test_the_socket_is_found_under_any_prefix_in_a_hosts_router(prefix):
    router = URLRouter(
        [path("own/", base_consumer.PageConsumer.application), path("", URLRouter(websocket_urlpatterns))]
    )
    assert opens(router, f"{prefix}agentenkit/live/", origin="http://localhost:8000")


def test_another_origin_is_refused_by_the_real_server(live_site):
    headers = live_site.http(make_user()).socket_headers | {"Origin": "http://127.0.0.1:1"}
    with pytest.raises(InvalidStatus, match="403"):
        connect(f"{live_site.ws_url}/chat/agentenkit/live/", additional_headers=headers, proxy=None)


def test_a_stranger_and_a_visitor_hear_nothing_of_a_thread(live_site):
    thread = uuid.uuid4()
    with socket(live_site, live_site.http(make_user()), thread) as early:
        send(live_site.http(make_user()), thread, "confidential")
        heard = [ends(early)]
    for user in (make_user(), None):
        with socket(live_site, live_site.http(user), thread, "threads=1") as connection:
            heard.append(ends(connection))
    assert all("ACCESS_LOST" in text and "confidential" not in text for text in heard)


def test_the_socket_ends_on_logout(live_site):
    http, thread = live_site.http(make_user()), uuid.uuid4()
    with socket(live_site, http, thread) as connection:
        send(http, thread, "Hello")
        read_until(connection, "COMPLETED")
        http.post("/accounts/logout/")
        assert "ACCESS_LOST" in ends(connection)


def test_a_cursor_that_cannot_be_continued_gets_a_snapshot_on_the_same_socket(live_site):
    http, thread = live_site.http(make_user()), uuid.uuid4()
    send(http, thread, script({"text": "Later", "delay": 0.2}))
    with socket(live_site, http, thread, "cursor=99999") as connection:
        frames = read_until(connection, "<p>Later</p>")
    assert "SNAPSHOT" in frames[0]


def test_a_snapshot_larger_than_daphnes_limit_arrives_in_parts(live_site):
    user = make_user()
    thread = Thread.objects.create(user=user, agent="helper", seq=30)
    rows = [Message.of([Text("🙂" * 30_000)], thread=thread, seq=seq, role="user") for seq in range(1, 31)]
    Message.objects.bulk_create(rows)
    with socket(live_site, live_site.http(user), thread.pk, "") as connection:
        frames = read_until(connection, "data-cursor")
    assert "".join(frames).count("🙂") == 900_000


def test_a_client_that_stops_reading_is_sent_no_more_and_catches_up_later(live_site):
    http, thread = live_site.http(make_user()), uuid.uuid4()
    # Escaped, each of these messages takes 150,000 characters.
    prompts = [f"{'&' * 30_000} number{turn}" for turn in range(8)]
    with socket(live_site, http, thread) as slow, socket(live_site, http, thread) as quick:
        for prompt in prompts:
            send(http, thread, prompt)
            read_until(quick, "COMPLETED")
        frames = [slow.recv(30)]
        while not frames[-1].startswith("?"):
            frames.append(slow.recv(30))
        assert sum(map(len, frames)) < base_consumer.UNREAD_CHARS + base_consumer.FRAME_CHARS
        slow.send("?a guess")
        with pytest.raises(TimeoutError):
            slow.recv(0.3)
        slow.send(frames[-1])
        frames += read_until(slow, "number7")
    text = "".join(frame.removeprefix("+") for frame in frames if frame[0] != "?")
    assert re.findall(r"number(\d)", text) == list("01234567")


def test_an_events_facts_stay_data(live_site):
    http, thread, name = live_site.http(make_user()), uuid.uuid4(), "a'><b hx-get=x>"
    with socket(live_site, http, thread) as connection:
        form = {"thread": thread, "new": "1", "agent": "helper", "prompt": "Hi", "clientMessageId": name}
        http.post("/chat/send/", data=form, headers={"Agentenkit": "en"})
        frame = read_until(connection, "MESSAGE_APPENDED")[-1]
    assert "<b " not in frame
    assert json.loads(unescape(re.search(r"data-event='([^']*)'", frame)[1]))["clientMessageId"] == name


def test_a_fault_in_the_list_of_threads_is_logged(monkeypatch, caplog):
    async def watch(owner):
        yield [bus.Notice(str(uuid.uuid4()), 1, owner, listed=True)]

    monkeypatch.setattr(feed, "watch", watch)
    monkeypatch.setattr(ChatConsumer, "_render_rows", lambda socket, ids: 1 / 0)
    asyncio.run(ChatConsumer(HttpRequest(), None)._follow_list(feed.Follower(Visitor("key"), uuid.uuid4())))
    assert "ZeroDivisionError" in caplog.text
