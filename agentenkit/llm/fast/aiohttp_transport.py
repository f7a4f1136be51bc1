"""An httpx2 transport on aiohttp, which reads a stream with much less CPU."""

import asyncio
import atexit
import math
import os
import ssl
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress

import aiohttp
import httpx2
from yarl import URL

from agentenkit.conf import KIB, config
from agentenkit.llm.fast.read_batching import read_batcher

# Reads are not batched for this long at first, so that a short answer never waits.
UNBATCHED_SECONDS = 0.1
# Nor after a chunk of this size, which means that the provider is faster than our reading.
BACKLOG_BYTES = 32 * KIB


class AiohttpTransport(httpx2.AsyncBaseTransport):
    """Made on the event loop. `can_wait` says whether the current task's stream may be read in batches."""

    def __init__(self, tls: ssl.SSLContext, can_wait: Callable[[], bool]) -> None:
        self._can_wait = can_wait
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls), cookie_jar=aiohttp.DummyCookieJar(), auto_decompress=False
        )
        # This also keeps a forked child from collecting the session, and so closing its parent's connections.
        atexit.register(_close, self._session, asyncio.get_running_loop(), os.getpid())

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        timeouts = request.extensions.get("timeout", {})
        url, read = URL(str(request.url), encoded=True), timeouts.get("read")
        # aiohttp sets a timer for every chunk, which is wasted where STALL_SECONDS is the shorter limit.
        read = read if read and read < config().stall_seconds else None
        with _as_httpx_errors():
            response = await self._session.request(
                request.method,
                # httpx2 has made a header of the URL's password, and aiohttp refuses to have both.
                url.with_user(None) if request.url.userinfo else url,
                headers=request.headers.multi_items(),
                data=await request.aread(),
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(sock_connect=timeouts.get("connect"), sock_read=read),
            )
        body = AiohttpBody(response, self._can_wait)
        return httpx2.Response(response.status, headers=response.raw_headers, stream=body)


class AiohttpBody(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse, can_wait: Callable[[], bool]) -> None:
        self._response, self._can_wait = response, can_wait

    async def __aiter__(self) -> AsyncIterator[bytes]:
        batch_from = math.inf
        with _as_httpx_errors():
            async for chunk in self._response.content.iter_any():
                yield chunk
                if self._can_wait():
                    batch_from = min(batch_from, (now := time.monotonic()) + UNBATCHED_SECONDS)
                    socket = self._response.connection and self._response.connection.transport
                    if socket and now > batch_from and len(chunk) < BACKLOG_BYTES:
                        read_batcher().pause_until_tick(socket)

    async def aclose(self) -> None:
        # A connection that was read to its end is back in the pool by now.
        self._response.close()


@contextmanager
def _as_httpx_errors() -> Iterator[None]:
    """As in httpx2, a connect error means that nothing was sent."""
    try:
        yield
    except aiohttp.ConnectionTimeoutError as error:
        raise httpx2.ConnectTimeout(str(error)) from error
    except aiohttp.ClientConnectorError as error:
        raise httpx2.ConnectError(str(error)) from error
    except TimeoutError as error:
        raise httpx2.ReadTimeout(str(error)) from error
    except aiohttp.ClientError as error:
        raise httpx2.ReadError(str(error)) from error


def _close(session: aiohttp.ClientSession, event_loop: asyncio.AbstractEventLoop, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(session.close(), event_loop).result(timeout=1)
