import asyncio

import pytest
from asgiref.sync import async_to_sync
from channels_redis.pubsub import RedisPubSubChannelLayer

from agentenkit import bus

pytestmark = pytest.mark.once


def test_sites_on_two_databases_of_one_redis_do_not_hear_each_other(redis, settings, monkeypatch):
    def become(site):
        hosts = [f"redis://127.0.0.1:{redis.port}/{['theirs', 'ours'].index(site)}"]
        settings.CHANNEL_LAYERS = {"default": {"CONFIG": {"hosts": hosts}}}
        bus._group.cache_clear()

    async def hear_first():
        heard, joined = asyncio.Queue(), asyncio.Event()
        become("ours")
        listening = asyncio.create_task(bus.listen(heard.put_nowait, joined.set))
        await joined.wait()
        try:
            async with asyncio.timeout(30):
                while heard.empty():
                    for site in ("theirs", "ours"):
                        become(site)
                        await bus.Publisher().send([bus.Live("thread", site, "null")])
                    await asyncio.sleep(0.05)
            return [item.name for _ in range(heard.qsize()) for item in heard.get_nowait()]
        finally:
            listening.cancel()
            await layer.flush()
            bus._group.cache_clear()

    layer = RedisPubSubChannelLayer(hosts=[redis.url])
    monkeypatch.setattr(bus, "shared_layer", lambda: layer)
    assert set(async_to_sync(hear_first)()) == {"ours"}
