import asyncio
from contextlib import aclosing

import pytest
from asgiref.sync import async_to_sync

from agentenkit import actions, bus, feed
from agentenkit.models import Pause
from tests.support.engine import agent_with

pytestmark = pytest.mark.django_db(transaction=True)


def after(user, thread, action):
    """The status that an idle follower is sent once `action` is done."""

    async def follow():
        async with asyncio.timeout(30), aclosing(feed.follow(feed.Follower(user, thread.pk))) as batches:
            await anext(batches)
            await feed.off_loop(action)
            return (await anext(batches))[-1]

    return async_to_sync(follow)()


def test_a_pause_and_its_end_show_at_once(user):
    thread = agent_with().import_history([], user=user)
    assert after(user, thread, lambda: Pause.objects.create(kind="agent", name=thread.agent)).phase == "paused"
    assert after(user, thread, Pause.objects.all().delete).phase == "idle"


def test_an_idle_follower_catches_up_although_every_hint_is_lost(user, monkeypatch):
    thread = agent_with().import_history([], user=user)
    monkeypatch.setattr(bus, "post", lambda *args, **kwargs: None)
    assert after(user, thread, lambda: actions.rename_thread(user, thread.pk, "New")).thread.title == "New"
