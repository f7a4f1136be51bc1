"""The HTTP client that the SDKs are given: shared connections, proxies, and the limit on a response's size."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import cast, get_args
from urllib.request import getproxies, proxy_bypass

import httpx2

from agentenkit.conf import MIB, config
from agentenkit.llm.fast.aiohttp_transport import AiohttpTransport
from agentenkit.llm.stream_events import Api, EventReader
from agentenkit.utils import background

TIMEOUT = httpx2.Timeout(600, connect=10)
# A stream takes about 300 bytes a token.
MAX_RESPONSE_BYTES = 256 * MIB


@dataclass(slots=True)
class HttpCall:
    """What one model call shares with the transport. It is in a context variable, since the SDK is between the two."""

    make_reader: Callable[[Api], EventReader] | None = None
    reader: EventReader | None = None
    received_at: float = field(default_factory=time.monotonic)
    sent_headers: httpx2.Headers | None = None
    status: int | None = None
    # Closes the responses, whatever the SDK does when it is cancelled.
    responses: AsyncExitStack = field(default_factory=AsyncExitStack)


current_call: ContextVar[HttpCall] = ContextVar("current_call")


def http_client() -> httpx2.AsyncClient:
    """A client for one provider, which may add its own hooks, on the connections that the process shares."""
    # Tenants share a provider, so it keeps no cookies.
    no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
    return httpx2.AsyncClient(transport=_transport(), cookies=no_cookies, timeout=TIMEOUT)


class Transport(httpx2.AsyncBaseTransport):
    def __init__(self) -> None:
        self._tls = httpx2.create_ssl_context()
        self._proxy_for = lru_cache(maxsize=256)(_proxy_for)
        self._by_proxy: dict[str | None, httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        call = current_call.get()
        call.sent_headers = request.headers
        # `EventReader` cannot read a compressed stream.
        request.headers["Accept-Encoding"] = "identity"
        try:
            response = await self._transport_for(request.url).handle_async_request(request)
        except httpx2.LocalProtocolError:
            # Like aiohttp's error for this, it is not retried and does not quote the header, which may be a key.
            raise ValueError("A header has a character that is not allowed.") from None
        call.received_at, call.status = time.monotonic(), response.status_code
        headers, api = response.headers, request.url.path.rpartition("/")[2]
        readable = headers.get("Content-Type", "").startswith("text/event-stream") and "Content-Encoding" not in headers
        reader = None
        if readable and call.make_reader and api in get_args(Api):
            reader = call.reader = call.make_reader(cast(Api, api))
        body = Body(cast(httpx2.AsyncByteStream, response.stream), call, reader)
        response = httpx2.Response(response.status_code, headers=headers, stream=body)
        call.responses.push_async_callback(response.aclose)
        return response

    def _transport_for(self, url: httpx2.URL) -> httpx2.AsyncBaseTransport:
        proxy = self._proxy_for(url.scheme, url.netloc.decode())
        # Only httpx2 supports every kind of proxy.
        if config().fast_streaming and not proxy:
            return self._aiohttp
        if proxy not in self._by_proxy:
            limits = httpx2.Limits(max_connections=None)
            self._by_proxy[proxy] = httpx2.AsyncHTTPTransport(proxy=proxy, verify=self._tls, limits=limits)
        return self._by_proxy[proxy]

    @cached_property
    def _aiohttp(self) -> AiohttpTransport:
        return AiohttpTransport(self._tls, lambda: bool((reader := current_call.get().reader) and reader.can_wait))


_transport = background.per_process(Transport)


class Body(httpx2.AsyncByteStream):
    def __init__(self, source: httpx2.AsyncByteStream, call: HttpCall, reader: EventReader | None) -> None:
        self._source = source
        # Made once, since the OpenAI SDK iterates again after the last event.
        self._chunks = _read(source, call, reader)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._chunks

    async def aclose(self) -> None:
        await self._source.aclose()


async def _read(source: httpx2.AsyncByteStream, call: HttpCall, reader: EventReader | None) -> AsyncIterator[bytes]:
    size = 0
    async for chunk in source:
        call.received_at = time.monotonic()
        if (size := size + len(chunk)) > MAX_RESPONSE_BYTES:
            raise httpx2.ReadError(f"The response has more than {MAX_RESPONSE_BYTES} bytes.")
        for piece in reader.feed(chunk) if reader else (chunk,):
            yield piece
    for piece in reader.finish() if reader else ():
        yield piece


def _proxy_for(scheme: str, host: str) -> str | None:
    proxies = getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or proxy_bypass(host):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
