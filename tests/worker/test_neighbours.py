"""Two sites have a database each, with the same name and SECRET_KEY, and one Redis URL."""

import uuid

import pytest

from agentenkit import actions
from agentenkit.models import Run
from tests.api.clients import LiveApi, payloads, until
from tests.support.models import call, script
from tests.support.users import make_user
from tests.support.waiting import eventually

pytestmark = pytest.mark.once


def test_sites_on_one_redis_take_neither_each_others_wake_ups_nor_events(make_site, attach):
    def announce(text):
        """In a thread of the same id on both sites."""
        prompt = script(call("announce", text=text), "Done")
        return actions.send(make_user(), prompt, agent="crier", thread_id=thread, create=True)

    def wake_ups():
        with theirs.redis.client() as redis:
            return sum(redis.llen(key) for key in redis.scan_iter(_type="list"))

    thread, theirs = uuid.uuid4(), make_site(mode="production")
    ours = make_site(mode="production", workers=0, env={"TEST_REDIS_URL": theirs.redis.url})
    api = LiveApi(ours, announce("ours").user)
    api.start()
    eventually(wake_ups)
    with api.stream(thread) as events:
        until(events, "SNAPSHOT")
        attach(theirs)
        run = announce("theirs")
        eventually(lambda: Run.objects.get(pk=run.pk).text == "Done")
        assert wake_ups() == 1
        ours.start_worker()
        assert payloads(until(events, "CUSTOM"), "CUSTOM")[0]["value"] == "ours"
    eventually(lambda: not wake_ups())
