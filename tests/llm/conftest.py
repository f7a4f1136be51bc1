import threading
import warnings

import pytest
from django.conf import settings
from django.test import override_settings

from agentenkit.llm.fast import aiohttp_transport
from tests.llm.provider import Provider


@pytest.fixture
def provider():
    # A model's retirement date must not fail a test of its wire format.
    warnings.filterwarnings("ignore", "Model .* is deprecated")
    with Provider() as server:
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def split(monkeypatch):
    """`split(3)` makes every response arrive three bytes at a time, which a socket would not promise."""
    whole = aiohttp_transport.AiohttpBody.__aiter__

    def split(size):
        async def pieces(body):
            data = b"".join([chunk async for chunk in whole(body)])
            for start in range(0, len(data), size):
                yield data[start : start + size]

        monkeypatch.setattr(aiohttp_transport.AiohttpBody, "__aiter__", pieces)
        monkeypatch.setattr(aiohttp_transport, "BACKLOG_BYTES", 0)

    return split


@pytest.fixture
def by_the_sdk():
    """`by_the_sdk(ask)` is what `ask()` gives with FAST_STREAMING off."""

    def by_the_sdk(ask):
        with override_settings(AGENTENKIT={**settings.AGENTENKIT, "FAST_STREAMING": False}):
            return ask()

    return by_the_sdk


@pytest.fixture(params=["fast", "plain"])
def _both_ways(request, configure):
    configure(FAST_STREAMING=request.param == "fast")
