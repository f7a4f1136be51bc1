import asyncio
import uuid
from contextlib import aclosing
from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import AnonymousUser
from django.db import OperationalError
from django.utils import timezone

from agentenkit import access, actions, bus, feed, tool
from agentenkit.feed import follower, hub, streaming
from agentenkit.models import Pause, Run, Step, Thread
from agentenkit.testing import ScriptedModel, call
from tests.support.engine import agent_with
from tests.support.users import make_user

pytestmark = pytest.mark.django_db(transaction=True)


class Last:
    """Renders a batch as its last update."""

    def queries(self, update):
        return False

    def render(self, updates):
        return updates[-1]


class All(Last):
    def render(self, updates):
        return updates


def after(user, thread, action, **options):
    """The last update that a follower is sent once `action` is done."""

    async def follow():
        batches = feed.follow(feed.Follower(user, thread.pk, **options), Last(), heartbeat=60)
        async with asyncio.timeout(30), aclosing(batches):
            await anext(batches)
            await feed.in_reader_thread(action)
            return await anext(batches)

    return async_to_sync(follow)()


def test_a_pause_and_its_end_show_at_once(user):
    thread = agent_with().import_history([], user=user)
    assert after(user, thread, lambda: Pause.objects.create(kind="agent", name=thread.agent)).phase == "paused"
    assert after(user, thread, Pause.objects.all().delete).phase == "idle"


def test_an_idle_follower_catches_up_although_every_hint_is_lost(user, monkeypatch):
    thread = agent_with().import_history([], user=user)
    monkeypatch.setattr(bus, "post", lambda *args, **kwargs: None)
    assert after(user, thread, lambda: actions.rename_thread(user, thread.pk, "New")).thread.title == "New"


def test_a_subagents_lost_words_are_repaired_while_another_call_waits(user, monkeypatch):
    with ScriptedModel(call("pay")):
        run = agent_with(tool(lambda: "Paid", name="pay", approval=True)).run("Go", user=user)
    step = Step.objects.create(run=run, kind="answer", agent=run.agent, seq=run.seq)
    Thread.objects.update(live={str(step.pk): {"run": str(run.pk), "agent": run.agent, "parent": str(uuid.uuid4())}})
    monkeypatch.setattr(streaming, "SILENCE_SECONDS", 0.05)
    assert after(user, run.thread, lambda: Step.objects.filter(pk=step.pk).update(draft_text="Lost")).text == "Lost"


@pytest.mark.parametrize("trust", ["IDLE_TRUST_SECONDS", "ACTIVE_TRUST_SECONDS"])
def test_a_session_that_ended_unannounced_hears_nothing_once_its_trust_is_over(user, monkeypatch, trust):
    agent = agent_with()
    thread = agent.import_history([], user=user)
    if trust.startswith("ACTIVE"):
        agent.enqueue("Go", user=user, thread=thread)
    session = [user]

    def end_session_and_emit():
        session[0] = AnonymousUser()
        monkeypatch.setattr(follower, trust, 0)
        thread.emit("secret")

    assert after(user, thread, end_session_and_emit, reload_user=lambda: session[0]) == feed.Gone(deleted=False)


def overheard(follower, *, before=lambda: None):
    """What a follower is sent when the first thing that it hears of its thread is a custom event."""
    secret = bus.Live(follower.thread_id, "secret", "null")

    async def follow():
        batches = feed.follow(follower, All(), heartbeat=0.01)
        async with asyncio.timeout(30), aclosing(batches):
            await anext(batches)
            told = await feed.in_reader_thread(before) or []
            hub.get_hub().deliver(follower.thread_id, [*told, secret])
            return await anext(batches)

    return async_to_sync(follow)()


def away(*args):
    raise OperationalError("The database is away.")


def test_a_stranger_hears_nothing_while_the_database_cannot_say_who_they_are(user, monkeypatch):
    thread = agent_with().import_history([], user=user)
    monkeypatch.setattr(access, "thread_finder", away)
    assert overheard(feed.Follower(make_user(), thread.pk)) == []


def test_a_logout_holds_although_the_database_is_away_when_it_is_announced(user, monkeypatch):
    thread = agent_with().import_history([], user=user)

    def log_out():
        monkeypatch.setattr(access, "thread_finder", away)
        return [bus.Recheck(thread.owner)]

    assert overheard(feed.Follower(user, thread.pk), before=log_out) == []


@pytest.mark.parametrize("own", [True, False])
def test_whoever_expects_a_thread_hears_of_it_only_if_it_turns_out_theirs(user, monkeypatch, own):
    agent, pk = agent_with(), uuid.uuid4()
    expecting = feed.Follower(user if own else make_user(), pk, expected=True)
    monkeypatch.setattr(follower, "IDLE_TRUST_SECONDS", 60)

    def create():
        Thread.objects.create(pk=pk, user=user, agent=agent.name)

    assert (feed.Custom("secret", None) in overheard(expecting, before=create)) is own


def test_alarms_need_no_more_of_a_timer_than_uvloop_gives(monkeypatch):
    # For less than half a millisecond, it gives a plain handle.
    monkeypatch.delattr(asyncio.TimerHandle, "when")
    monkeypatch.setattr(bus.transport, "shared_layer", lambda: None)

    async def wait_twice():
        box, publisher = hub.Mailbox(), bus.publishing.Publisher()
        for item in (bus.Recheck("one"), bus.Recheck("two")):
            asyncio.get_running_loop().call_soon(box.put, item)
            assert await box.take(30) == [item]
            publisher.add(item, now=False)
        await publisher.task

    async_to_sync(wait_twice)()


def test_a_silent_run_is_looked_at_less_and_less_often(user):
    schedule = streaming.ReadSchedule(feed.Follower(user, agent_with().enqueue("Go", user=user).thread_id), print)
    Run.objects.update(created_at=timezone.now() - timedelta(minutes=1))
    waits = []
    for _ in range(5):
        schedule.repair_at = 0
        schedule.read([])
        waits.append(schedule.silence)
    assert waits == [1.5, 3, 6, 6, 6]
