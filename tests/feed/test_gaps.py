"""No client is left with another thread's entries, or without some of this one's."""

import json
import re
import uuid
from datetime import timedelta

import pytest
from ag_ui import core
from django.utils.timezone import now

from agentenkit import actions, testing
from agentenkit.agui.server.renderer import Events as AguiEvents
from agentenkit.api import renderer
from agentenkit.feed import Cursor, Follower, Gone, Happened, Snapshot, follower, page_of, snapshot
from agentenkit.models import Message, Run, Thread, ToolCall
from agentenkit.parts import Call, Text
from agentenkit.testing import ScriptedModel
from tests.api.clients import Api, LiveApi, until
from tests.support.engine import agent_with
from tests.support.models import script
from tests.support.users import client_for, make_user
from tests.ui.test_sockets import read_until, send, socket


def talk(user, thread_id, *prompts):
    agent = Thread.objects.filter(pk=thread_id).values_list("agent", flat=True).first() or agent_with().name
    for prompt in prompts:
        with ScriptedModel("Yes"):
            testing.finish(actions.send(user, prompt, agent=agent, thread_id=thread_id, create=True))
    return Thread.objects.get(pk=thread_id)


def reuse(user, thread):
    actions.delete_thread(user, thread.pk)
    return talk(user, thread.pk, "New", "Newer")


@pytest.mark.django_db
@pytest.mark.parametrize("streaming", [False, True])
def test_a_cursor_into_a_deleted_thread_gets_a_snapshot_of_the_one_that_took_its_id(user, streaming):
    thread = talk(user, uuid.uuid4(), "Old")
    cursor = Cursor(thread.seq, str(uuid.uuid4()), 3) if streaming else snapshot(user, thread.pk).cursor
    reuse(user, thread)
    (update,) = Follower(user, thread.pk, Cursor.parse(str(cursor))).catch_up()
    assert [entry.text for entry in update.page.entries] == ["New", "Yes", "Newer", "Yes"]
    assert not any(isinstance(each, Snapshot) for each in Follower(user, thread.pk, update.cursor).catch_up())


@pytest.mark.django_db
def test_a_follower_hears_of_a_deletion_though_the_id_is_in_use_again(user):
    thread = talk(user, uuid.uuid4(), "Old")
    following = Follower(user, thread.pk)
    following.catch_up()
    reuse(user, thread)
    assert following.catch_up(repair=False) == [Gone(deleted=True)]


@pytest.mark.django_db
def test_a_page_that_polls_a_reused_id_gets_a_snapshot(user):
    thread = talk(user, uuid.uuid4(), "Old")

    def poll(cursor):
        query = {"thread": thread.pk, "cursor": cursor}
        return client_for(user).get("/chat/agentenkit/live/", query, headers={"Agentenkit": "en"}).text

    cursor = re.search(r'data-cursor="([^"]+)"', poll("0"))[1]
    assert "SNAPSHOT" not in poll(cursor)
    reuse(user, thread)
    assert "SNAPSHOT" in poll(cursor)


def test_a_stream_or_socket_that_reconnects_to_a_reused_id_gets_a_snapshot(live_site):
    api, thread = LiveApi(live_site, make_user()), str(uuid.uuid4())

    def say(text):
        send(api.http, thread, script(text))
        return api.reach(thread)

    old = say("Old")["cursor"]
    seq = old.split()[0]
    with api.stream(thread, since=int(seq) - 1) as stream:
        assert next(stream)["type"] != "SNAPSHOT"
    api.call("DELETE", "threads", {"threadId": thread})
    say("New")
    history = say("Newer")
    for place in [{"cursor": old}, {"headers": {"Last-Event-ID": old}}, {"since": seq}, {"cursor": f"{seq} - 0"}]:
        with api.stream(thread, **place) as stream:
            first = next(stream)
        assert (first["type"], first["payload"]["entries"]) == ("SNAPSHOT", history["entries"])
    with socket(live_site, api.http, thread, f"cursor={old.replace(' ', '+')}") as connection:
        assert "SNAPSHOT" in read_until(connection, "data-cursor")[0]
    with api.stream(thread, since=0) as stream:
        assert until(stream, "MESSAGE_APPENDED")[0]["type"] != "SNAPSHOT"


def delegate(thread, position, seq):
    """A call, and a subagent's answer to it at `seq`."""
    message = Message.objects.filter(thread=thread, role="assistant", parent_call=None).first()
    message.parts += Message.of([Call(f"c{position}", "ask", "{}")]).parts
    message.save()
    about = {"thread": thread, "agent": "sub"}
    made = {"run": thread.run, "message": message, "position": position, "name": "ask", "approval_timeout": timedelta()}
    call = ToolCall.objects.create(seq=seq, **made, **about)
    run = Run.objects.create(root=thread.run, parent_call=call, status="COMPLETED", ended_at=now(), seq=seq, **about)
    Message.of([Text(f"Part {position}")], role="assistant", run=run, parent_call=call, seq=seq, **about).save()
    Thread.objects.filter(pk=thread.pk).update(seq=seq)


@pytest.mark.django_db
def test_history_has_every_run_and_subagent(user):
    thread = talk(user, uuid.uuid4(), "Go")
    for position in range(202):
        delegate(thread, position, thread.seq + 1 + position)
    history = Api(user).history(thread.pk)
    assert [run["id"] for run in history["runs"]] == [str(thread.run_id)]
    assert [each["entries"][0]["text"] for each in history["subagents"]] == [f"Part {n}" for n in range(202)]


@pytest.mark.django_db
def test_a_page_holds_the_call_of_a_subagent_that_spoke_after_an_operator(user):
    thread = talk(user, uuid.uuid4(), "Go")
    replies = [Message.of([Text("Wait")], role="operator", thread=thread, seq=thread.seq + n) for n in range(1, 41)]
    Message.objects.bulk_create(replies)
    delegate(thread, 0, thread.seq + 41)
    thread.refresh_from_db()
    page = page_of(thread)
    assert page.entries[-1].parent_id in [entry.id for entry in page.entries]
    assert [entry.text for entry in page_of(thread, page.before).entries] == ["Go"]


@pytest.mark.django_db
def test_a_client_that_is_far_behind_still_gets_each_durable_event(
    user, monkeypatch, django_capture_on_commit_callbacks
):
    monkeypatch.setattr(follower, "MAX_MISSED", 3)
    monkeypatch.setattr(renderer, "MAX_BYTES", 10)
    thread = talk(user, uuid.uuid4(), "Go")
    with django_capture_on_commit_callbacks(execute=True):
        thread.emit("count", 0, durable=True)
    cursor = snapshot(user, thread.pk).cursor
    with django_capture_on_commit_callbacks(execute=True):
        for count in range(1, 6):
            thread.emit("count", count, durable=True)
    updates = Follower(user, thread.pk, cursor).catch_up()
    assert [type(update) for update in updates] == [Snapshot] + [Happened] * 5

    stream = renderer.ThreadRenderer(cursor, "")
    sent = [json.loads(data) for data in re.findall(r"data: (.*)", stream.render(updates))]
    assert [event["payload"]["value"] for event in sent[1:]] == [1, 2, 3, 4, 5]
    assert stream.finished
    assert not any(isinstance(each, Happened) for each in Follower(user, thread.pk, stream.cursor).catch_up())

    # The snapshot ends an AG-UI run, so there they come before it.
    given = core.RunAgentInput(thread_id="one", run_id="one", messages=[])
    sent = [
        json.loads(data) for data in re.findall(r"data: (.*)", AguiEvents(given, thread.run, 0, "").render(updates))
    ]
    assert [event["value"] for event in sent if event["type"] == "CUSTOM"] == [1, 2, 3, 4, 5]
    assert sent[-1]["type"] == "RUN_FINISHED"
