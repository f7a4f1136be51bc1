"""The process's connections to providers: httpx2 as the SDKs need it, on aiohttp's cheaper sockets."""

import asyncio
import atexit
import math
import os
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
from yarl import URL

from agentenkit.conf import KIB, MIB, config
from agentenkit.llm.fast.read_batching import resting
from agentenkit.llm.fast.sdk_bypass import SDKBypass
from agentenkit.llm.fast.stream_formats import Format, format_at
from agentenkit.utils import background

TIMEOUT = httpx2.Timeout(600, connect=10)
EAGER_SECONDS = 0.1
BACKLOG_BYTES = 32 * KIB
# A stream takes about 300 bytes a token.
MAX_RESPONSE_BYTES = 256 * MIB


@dataclass(slots=True)
class Exchange:
    """What one model call shares with the transport, which the SDK stands between."""

    shortcut: Callable[[Format], SDKBypass] | None = None
    api: Format | None = None
    heard_at: float = field(default_factory=time.monotonic)
    sent_headers: httpx2.Headers | None = None
    status: int | None = None
    # Closes the connections, whatever the SDK does when it is cancelled.
    connections: AsyncExitStack = field(default_factory=AsyncExitStack)


current_exchange: ContextVar[Exchange] = ContextVar("current_exchange")


def http_client() -> httpx2.AsyncClient:
    """A client for one provider, which may add its own hooks, on the connections that the process shares."""
    # Tenants share a provider, so it keeps no cookies.
    no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
    return httpx2.AsyncClient(transport=_transport(), cookies=no_cookies, timeout=TIMEOUT)


@background.per_process
def _transport() -> "Transport":
    return Transport()


class Transport(httpx2.AsyncBaseTransport):
    def __init__(self) -> None:
        self._tls = httpx2.create_ssl_context()
        self._proxy_for = lru_cache(maxsize=256)(_proxy_for)
        self._proxies: dict[str, httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        exchange = current_exchange.get()
        exchange.sent_headers = request.headers
        # The shortcut cannot read a compressed stream.
        request.headers["Accept-Encoding"] = "identity"
        proxy = self._proxy_for(request.url.scheme, request.url.netloc.decode())
        response = await (self._send_through(proxy, request) if proxy else self._send(request))
        exchange.connections.push_async_callback(response.aclose)
        exchange.heard_at, exchange.status = time.monotonic(), response.status_code
        headers, shortcut = response.headers, None
        readable = headers.get("Content-Type", "").startswith("text/event-stream") and "Content-Encoding" not in headers
        if readable and exchange.shortcut and (api := format_at(request.url.path)):
            exchange.api, shortcut = api, exchange.shortcut(api)
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = WatchedBody(response.stream, exchange, shortcut)
        return response

    async def _send_through(self, proxy: str, request: httpx2.Request) -> httpx2.Response:
        """On httpx2's own sockets, which know every kind of proxy."""
        if proxy not in self._proxies:
            limits = httpx2.Limits(max_connections=None)
            self._proxies[proxy] = httpx2.AsyncHTTPTransport(proxy=proxy, verify=self._tls, limits=limits)
        return await self._proxies[proxy].handle_async_request(request)

    async def _send(self, request: httpx2.Request) -> httpx2.Response:
        timeouts = request.extensions.get("timeout", {})
        url, read = URL(str(request.url), encoded=True), timeouts.get("read")
        # aiohttp sets a timer for every chunk, which is wasted where the stall limit comes first.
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
        return httpx2.Response(response.status, headers=response.raw_headers, stream=AiohttpBody(response))

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        connector = aiohttp.TCPConnector(limit=0, ssl=self._tls)
        session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar(), auto_decompress=False)
        # This also keeps a forked child from collecting the session, and so closing its parent's connections.
        atexit.register(_close, session, asyncio.get_running_loop(), os.getpid())
        return session


class AiohttpBody(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._response.content.iter_any()

    def rest(self) -> None:
        """Let words gather until the next tick. Waking for each costs more than all else that is done with it."""
        if (connection := self._response.connection) and (socket := connection.transport):
            resting().add(socket)

    async def aclose(self) -> None:
        # A connection that was read to its end is back in the pool by now.
        self._response.close()


class WatchedBody(httpx2.AsyncByteStream):
    def __init__(self, body: httpx2.AsyncByteStream, exchange: Exchange, shortcut: SDKBypass | None) -> None:
        self._body = body
        # Made once, since the OpenAI SDK iterates again after the last event.
        self._chunks = self._read(body, exchange, shortcut)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._chunks

    async def aclose(self) -> None:
        await self._body.aclose()

    @staticmethod
    async def _read(body: AsyncIterable[bytes], exchange: Exchange, shortcut: SDKBypass | None) -> AsyncIterator[bytes]:
        eager_until, size = math.inf, 0
        with _as_httpx_errors():
            async for chunk in body:
                now = exchange.heard_at = time.monotonic()
                if (size := size + len(chunk)) > MAX_RESPONSE_BYTES:
                    raise httpx2.ReadError(f"The response has more than {MAX_RESPONSE_BYTES} bytes.")
                for piece in shortcut.feed(chunk) if shortcut else (chunk,):
                    yield piece
                if shortcut is None or not shortcut.is_mid_run:
                    continue
                # A short answer is never kept waiting, and neither is a provider that is ahead of us.
                eager_until = min(eager_until, now + EAGER_SECONDS)
                if now > eager_until and len(chunk) < BACKLOG_BYTES and isinstance(body, AiohttpBody):
                    body.rest()
        for piece in shortcut.finish() if shortcut else ():
            yield piece


@contextmanager
def _as_httpx_errors() -> Iterator[None]:
    """As in httpx2, an error of connecting means that nothing was sent."""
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


def _proxy_for(scheme: str, host: str) -> str | None:
    proxies = getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or proxy_bypass(host):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _close(session: aiohttp.ClientSession, event_loop: asyncio.AbstractEventLoop, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(session.close(), event_loop).result(timeout=1)
