"""Opens the mcp package's client on an endpoint, and classifies its errors."""

import re
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any

import aiohttp
import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from agentenkit.compat.httpx2 import limit_body
from agentenkit.compat.mcp import INTERNAL_NO_ANSWER_MESSAGES, LINE_ENCODING, MAX_MESSAGE_BYTES, NO_ANSWER_MESSAGES
from agentenkit.mcp.endpoints import Endpoint
from agentenkit.mcp.websocket import Incoming, Streams, websocket_client
from agentenkit.telemetry.url_filter import without_urls
from agentenkit.utils.background import per_process

# Each request has a deadline of its own, and an event stream may be silent for long.
HTTP_TIMEOUT = httpx2.Timeout(10, read=None)
SILENCE_SECONDS = 3600
NOT_PROCESSED = (401, 403, 413, 429)
GATEWAY_ERRORS = (502, 504)

# Loading the certificates would hold up the event loop for each new connection.
_tls = per_process(httpx2.create_ssl_context)


class NotProcessed(httpx2.RequestError):
    """An HTTP status that says that the request was not acted on. The package would report it like a 502."""


class GatewayError(httpx2.RequestError):
    """Whatever its body says, the server behind the gateway may have acted."""


def client_for(endpoint: Endpoint, on_end: Callable[[], None], on_tools_changed: Callable[[], None]) -> Client:
    async def on_message(message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            on_tools_changed()

    # The protocol versions that need no handshake are defined for stdio and Streamable HTTP only.
    mode = "auto" if endpoint.transport in ("stdio", "http") else "legacy"
    # A result that breaks its schema still means that the tool ran, so it must not become a failure.
    transport = _with_end_callback(_transport(endpoint), on_end)
    return Client(transport, mode=mode, cache=None, validate_tool_results=False, message_handler=on_message)


def is_servers_answer(error: Exception) -> bool:
    """Whether the server itself ended the call with this error."""
    if not isinstance(error, MCPError) or isinstance(error, ConnectionClosedError) or was_not_sent(error):
        return False
    # A proxy reports that it gave up waiting in this way. Other servers use the code for errors of their own.
    timed_out = error.code == types.REQUEST_TIMEOUT and re.search(
        r"timed?.?out|time limit", error.message, re.IGNORECASE
    )
    no_answer = INTERNAL_NO_ANSWER_MESSAGES if error.code == types.INTERNAL_ERROR else NO_ANSWER_MESSAGES
    return not (timed_out or error.message.startswith(no_answer))


def was_not_sent(error: Exception) -> bool:
    cause = error.__cause__
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.PoolTimeout | NotProcessed):
        # A GET is an attempt to resume the answer to a request that did arrive.
        return cause.request.method == "POST"
    return isinstance(error, SessionNotFoundError)


def describe(error: BaseException) -> str:
    """For the log. The HTTP libraries' own messages may quote a url or a header."""
    if isinstance(error, BaseExceptionGroup):
        return describe(error.exceptions[0])
    if isinstance(error, httpx2.HTTPStatusError):
        return f"HTTP {error.response.status_code}"
    if isinstance(error, aiohttp.ClientResponseError):
        return f"HTTP {error.status}"
    if isinstance(error, MCPError) and error.__cause__:
        return describe(error.__cause__)
    safe = isinstance(error, MCPError | OSError | httpx2.ConnectError | NotProcessed | GatewayError) and str(error)
    return f"{type(error).__name__}: {without_urls(safe)[:300]!r}" if safe else type(error).__name__


def _transport(endpoint: Endpoint) -> AbstractAsyncContextManager[Any]:
    credentials = dict(endpoint.credentials)
    match endpoint.transport:
        case "stdio":
            # Of our environment, the package passes on only the likes of PATH and HOME.
            program, *args = endpoint.command
            child = StdioServerParameters(
                command=program, args=args, env=credentials, cwd=endpoint.cwd, encoding=LINE_ENCODING
            )
            # Celery replaces sys.stderr with an object that a child cannot write to.
            return stdio_client(child, errlog=sys.__stderr__ or sys.stderr)
        case "sse":
            return sse_client(
                endpoint.url,
                credentials,
                timeout=10,
                httpx_client_factory=_http_client,
                sse_read_timeout=SILENCE_SECONDS,
                max_sse_event_size=MAX_MESSAGE_BYTES,
            )
        case "websocket":
            return websocket_client(endpoint.url, credentials)
        case "http":
            return _streamable_http(endpoint.url, credentials)


def _http_client(
    headers: dict[str, str] | None = None,
    timeout: httpx2.Timeout | None = None,
    auth: httpx2.Auth | None = None,
    **options: Any,
) -> httpx2.AsyncClient:
    encoded = httpx2.Headers(headers, encoding="utf-8")
    client = httpx2.AsyncClient(headers=encoded, timeout=timeout, auth=auth, verify=_tls(), **options)
    client.event_hooks["response"].append(_limit_body)
    return client


async def _limit_body(response: httpx2.Response) -> None:
    # An event stream may go on for ever, and the mcp package limits each of its events.
    if not (response.is_success and response.headers.get("Content-Type", "").lower().startswith("text/event-stream")):
        limit_body(response, MAX_MESSAGE_BYTES)


@asynccontextmanager
async def _streamable_http(url: str, headers: dict[str, str]) -> AsyncIterator[Any]:
    async with (
        _http_client(headers, HTTP_TIMEOUT, event_hooks={"response": [_check_status]}) as http,
        streamable_http_client(
            url, http_client=http, keep_open_on_network_error=True, max_sse_event_size=MAX_MESSAGE_BYTES
        ) as streams,
    ):
        yield streams


async def _check_status(response: httpx2.Response) -> None:
    # For a session that they have forgotten, many servers answer 400 where the specification says 404.
    forgotten = response.status_code == 400 and "Mcp-Session-Id" in response.request.headers
    if forgotten or response.status_code in NOT_PROCESSED:
        raise NotProcessed(f"HTTP {response.status_code}", request=response.request)
    if response.status_code in GATEWAY_ERRORS and response.request.method == "POST":
        raise GatewayError(f"HTTP {response.status_code}", request=response.request)


@asynccontextmanager
async def _with_end_callback(
    transport: AbstractAsyncContextManager[Any], on_end: Callable[[], None]
) -> AsyncIterator[Streams]:
    """The client would report a disconnect only to the next call, which then could not tell whether it was sent."""

    async def forward() -> None:
        with forwarded, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in incoming:
                await forwarded.send(message)
        on_end()

    forwarded, watched = anyio.create_memory_object_stream[Incoming]()
    with forwarded, watched:
        async with transport as (incoming, outgoing), anyio.create_task_group() as tasks:
            tasks.start_soon(forward)
            yield watched, outgoing
            tasks.cancel_scope.cancel()
