"""What following costs the database."""

import asyncio
import re
import threading
import uuid
from contextlib import aclosing
from datetime import timedelta
from functools import partial

import pytest
from asgiref.sync import async_to_sync
from django.db import connection

from agentenkit import actions, bus, feed, testing, tool
from agentenkit.feed import follower, hub, streaming
from agentenkit.models import Run
from agentenkit.testing import ScriptedModel, call
from tests.feed.test_bus import until
from tests.feed.test_following import All
from tests.support.engine import agent_with, in_thread

pytestmark = pytest.mark.django_db(transaction=True)
NEW_MESSAGE = ["thread", "event", "message"]


@pytest.fixture
def reads(monkeypatch):
    """The tables that each read of a follower queried. Nothing is read just because time has passed."""
    reads, catch_up = [], feed.Follower.catch_up

    def recorded(self, **options):
        def note(execute, sql, *rest):
            tables.append(re.search(r'(?:FROM "(?:agentenkit_)?|EXECUTE agentenkit_select_)([a-z]+)', sql)[1])
            return execute(sql, *rest)

        tables = []
        with connection.execute_wrapper(note):
            updates = catch_up(self, **options)
        reads.append(tables)
        return updates

    monkeypatch.setattr(feed.Follower, "catch_up", recorded)
    for module, names in {
        follower: ["IDLE_TRUST_SECONDS", "ACTIVE_TRUST_SECONDS"],
        streaming: ["SILENCE_SECONDS", "BURST_SECONDS"],
        hub: ["CHECK_SECONDS"],
    }.items():
        for name in names:
            monkeypatch.setattr(module, name, 600)
    return reads


@pytest.mark.parametrize(("kind", "at_first"), [("expected", [["thread"]]), ("just_sent", [])])
def test_a_short_chat_is_read_once_for_its_first_word_and_once_for_its_end(user, reads, monkeypatch, kind, at_first):
    pk, shown, post = uuid.uuid4(), threading.Event(), bus.post
    following = feed.Follower(user, pk, feed.Cursor(0), **{kind: True})
    # The first word comes before any hint that can wait, and the end after it was shown.
    monkeypatch.setattr(bus, "post", lambda item, now=True: now and post(item))
    agent = agent_with()

    def chat():
        run = actions.send(user, "Go", agent=agent.name, thread_id=pk, create=True)
        monkeypatch.setattr(
            "agentenkit.engine.fault_points.hooks", [lambda point, run: point == "model_answered" and shown.wait(30)]
        )
        with ScriptedModel("Hi"):
            testing.finish(run)

    async def start():
        await until(lambda: following in hub.get_hub().followers.values() and len(reads) == len(at_first))
        await asyncio.wrap_future(in_thread(chat))

    async def follow():
        async with asyncio.timeout(30), aclosing(feed.follow(following, All(), heartbeat=600)) as batches:
            chatting = asyncio.create_task(start())
            assert (await anext(batches))[-1].text == "Hi"
            shown.set()
            assert (await anext(batches))[-1].phase == "idle"
            await chatting

    async_to_sync(follow)()
    assert reads == [*at_first, NEW_MESSAGE, NEW_MESSAGE]


@pytest.mark.parametrize(("age", "more"), [(0, set()), (1000, {"worker", "step"})])
def test_a_stream_that_is_opened_right_after_the_send_reads_no_more_than_its_events(user, reads, age, more):
    run = testing.crash(actions.send(user, "Go", agent=agent_with().name), at="model_started")
    Run.objects.update(created_at=run.created_at - timedelta(seconds=age))
    requests = []
    schedule = streaming.ReadSchedule(feed.Follower(user, run.thread_id, feed.Cursor(0)), lambda *a: requests.append(a))
    schedule.read([])
    assert (set(reads[0]), requests) == ({*NEW_MESSAGE, *more}, [(str(run.steps.get().pk), 0)])


def test_a_tools_result_is_read_without_its_message(user, reads):
    run = actions.send(user, "Go", agent=agent_with(tool(lambda: "Paid", name="pay", approval=True)).name)
    catch_up = partial(feed.Follower(user, run.thread_id, feed.Cursor(0)).catch_up, repair=False)
    with ScriptedModel(call("pay")):
        testing.finish(run)
    catch_up()
    run.calls.get().respond(user, approved=False)
    assert any(update.entries for update in catch_up() if isinstance(update, feed.Happened))
    assert reads[-1] == ["thread", "toolcall", "event", "toolcall"]
