"""One process plays the worker and several web processes, each with a hub of its own."""

import asyncio
import math
import uuid
from contextlib import aclosing
from functools import cache
from unittest import mock

import pytest
from asgiref.sync import async_to_sync

from agentenkit import actions, bus, feed, testing
from agentenkit.bus import publishing, transport
from agentenkit.engine.stream_buffer import Stream
from agentenkit.feed import hub, streaming
from agentenkit.models import Run, Step
from tests.feed.test_following import All
from tests.support.engine import agent_with

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.once]
PUBSUB, CORE = "channels_redis.pubsub.RedisPubSubChannelLayer", "channels_redis.core.RedisChannelLayer"


@pytest.fixture(params=["channels.layers.InMemoryChannelLayer", PUBSUB, CORE])
def run(request, settings, monkeypatch):
    """Runs a coroutine function, with a new publisher on its loop."""
    config = {"hosts": [request.getfixturevalue("redis").url]} if "redis" in request.param else {}
    settings.CHANNEL_LAYERS = {"default": {"BACKEND": request.param, "CONFIG": config}}
    monkeypatch.setattr(transport, "BROADCAST_AFTER_SECONDS", math.inf)

    async def within_time(scenario):
        loop, publisher = asyncio.get_running_loop(), cache(publishing.Publisher)
        with monkeypatch.context() as patch:
            patch.setattr(publishing, "event_loop", lambda: loop)
            patch.setattr(publishing, "publisher", publisher)
            patch.setattr(bus, "publisher", publisher)
            done, _late = await asyncio.wait([asyncio.create_task(scenario())], timeout=30)
            # Again and again, since redis-py can swallow a cancellation while it reconnects.
            while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks, timeout=0.1)
            assert done, "The scenario did not end"
            done.pop().result()

    return async_to_sync(within_time)


class Web(hub.Hub):
    """Keeps each message that has items."""

    def __init__(self):
        self.messages = []
        super().__init__()

    def deliver(self, topic, items):
        self.messages += [items] * bool(items)
        super().deliver(topic, items)


def stream_of(step=None, *, shown=True):
    stream = Stream(step or Step(run=Run(thread_id=uuid.uuid4()), seq=1), shown=shown)
    bus.publisher().streams.add(stream)
    return stream


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


async def flushed(*webs):
    """Returns when each has received all that was posted before."""
    marker = bus.Recheck(uuid.uuid4().hex)
    bus.post(marker)
    await until(lambda: all([marker] in web.messages for web in webs))
    for web in webs:
        web.messages.remove([marker])


def test_a_process_receives_only_its_own_threads_and_their_text_in_one_message(run):
    async def scenario():
        busy, idle, streams = Web(), Web(), [stream_of(), stream_of()]
        one, two = (str(stream.step.run.thread_id) for stream in streams)
        async with busy.mailbox(one), busy.mailbox(two), idle.mailbox("other"), idle.mailbox(bus.list_topic("user:2")):
            for word, messages in [("first ", 2), ("second", 3)]:
                for stream in streams:
                    stream.append("text", word)
                await until(lambda: len(busy.messages) >= messages)  # noqa: B023
                await until(lambda: all(busy.subscription.address in stream._sent for stream in streams))
            bus.post(bus.Notice(one, 2, "user:1", listed=True, inbox=True))
            bus.post(bus.Live(one, "name", "null"))
            await flushed(busy, idle)
        assert [[piece.text for piece in items] for items in busy.messages[:3]] == [
            ["first "],
            ["first "],
            ["second", "second"],
        ]
        assert (len(busy.messages), idle.messages) == (4, [])

    run(scenario)


@pytest.mark.parametrize("run", [PUBSUB, CORE], indirect=True)
def test_a_process_that_falls_behind_sends_one_message_and_loses_nothing(run, monkeypatch):
    monkeypatch.setattr(transport, "BROADCAST_AFTER_SECONDS", 0)
    events = [bus.Live(str(number), "name", "null") for number in range(500)]

    async def scenario():
        web, layer = Web(), bus.shared_layer()
        async with web.mailbox("7") as box:
            with mock.patch.object(layer, "group_send", mock.AsyncMock(wraps=layer.group_send)) as sends:
                await transport.send({event.thread: [event] for event in events})
            assert (await box.take(), sends.call_count) == ([events[7]], 1)

    run(scenario)


@pytest.mark.parametrize("just_sent", [False, True])
def test_a_follower_that_joins_late_gets_the_text_that_was_not_yet_saved(run, user, monkeypatch, just_sent):
    monkeypatch.setattr(streaming, "SILENCE_SECONDS", 600)
    monkeypatch.setattr(streaming, "GAP_SECONDS", 600)
    with monkeypatch.context() as patch:
        patch.setattr(bus, "post", lambda *args, **kwargs: None)
        testing.crash(actions.send(user, "Go", agent=agent_with().name), at="model_started")
    step = Step.objects.select_related("run").get()

    async def scenario():
        stream = stream_of(step)
        stream.append("reasoning", "Hm. ")
        stream.append("text", "one ")
        await bus.publisher().task
        follower = feed.Follower(user, step.run.thread_id, just_sent=just_sent)
        async with aclosing(feed.follow(follower, All(), heartbeat=600)) as batches:
            assert isinstance((await anext(batches))[0], feed.Snapshot)
            assert [delta.text for delta in await anext(batches)] == ["Hm. ", "one "]
            stream.append("text", "two")
            assert [delta.text for delta in await anext(batches)] == ["two"]

    run(scenario)


def test_text_that_awaits_a_guard_is_not_sent_on_request(run):
    async def scenario():
        web, hidden, shown = Web(), stream_of(shown=False), stream_of()
        async with web.mailbox("other"):
            hidden.append("text", "hidden")
            shown.append("text", "shown")
            await bus.publisher().task
            for stream in (hidden, shown):
                web.request_text(str(stream.step.pk), 0)
            await until(lambda: web.messages)
        assert [piece.text for piece in web.messages[0]] == ["shown"]

    run(scenario)


@pytest.mark.parametrize("run", [PUBSUB, CORE], indirect=True)
@pytest.mark.parametrize("fault", ["flush", "restart"])
def test_subscriptions_survive_a_redis_that_forgot_them_and_end_with_their_mailbox(run, redis, fault, monkeypatch):
    monkeypatch.setattr(transport, "PING_SECONDS", 0.5)

    def groups():
        with redis.client() as client:
            return len(client.keys("*group*") + client.pubsub_channels("*group*"))

    async def scenario():
        web = Web()
        async with web.mailbox("thread") as box:
            await asyncio.to_thread(getattr(redis, fault))
            while not await box.take(0.1):
                bus.post(bus.Live("thread", "name", "null"))
            await until(lambda: groups() == 3)
        await until(lambda: groups() == 2)

    run(scenario)
