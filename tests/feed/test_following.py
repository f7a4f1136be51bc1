import asyncio
from contextlib import aclosing

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import AnonymousUser

from agentenkit import actions, bus, feed
from agentenkit.feed import follower
from agentenkit.models import Pause
from tests.support.engine import agent_with

pytestmark = pytest.mark.django_db(transaction=True)


class Last:
    """Renders a batch as its last update."""

    def queries(self, update):
        return False

    def render(self, updates):
        return updates[-1]


def after(user, thread, action, **options):
    """The last update that a follower is sent once `action` is done."""

    async def follow():
        batches = feed.follow(feed.Follower(user, thread.pk, **options), Last(), heartbeat=60)
        async with asyncio.timeout(30), aclosing(batches):
            await anext(batches)
            await feed.off_loop(action)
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

    assert after(user, thread, end_session_and_emit, reread=lambda: session[0]) == feed.Gone(deleted=False)
