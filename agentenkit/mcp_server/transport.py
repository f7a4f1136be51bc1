"""Passes one Django request through the SDK, which is an ASGI app.

The SDK runs on the process's event loop, and the handlers on the request's own thread. So they have what the host's
middleware set there, such as the tenant and the language, under ASGI, WSGI and gevent alike.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, MutableMapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextvars import ContextVar
from functools import partial
from typing import Any, ParamSpec, TypeVar

from django.http import HttpRequest, HttpResponse
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from agentenkit.api.parsers import body_limit
from agentenkit.utils.background import submit

P = ParamSpec("P")
T = TypeVar("T")
# A function for the request's thread, and where its result goes.
Job = tuple[Callable[[], Any], Future[Any]]

_serving = ContextVar("serving", default=False)
# The SDK logs each start and end of a manager, and we have one for each request.
logging.getLogger(StreamableHTTPSessionManager.__module__).addFilter(
    lambda record: record.levelno > logging.INFO or not _serving.get()
)


class Exchange:
    def __init__(self, request: HttpRequest) -> None:
        self.request = request
        # One byte too many makes the SDK refuse it.
        self.body = request.read(body_limit() + 1)
        self._response = HttpResponse()
        # The SDK calls one handler at a time.
        self._next: Future[Job] = Future()

    def on_request_thread(self, handler: Callable[P, T]) -> Callable[P, Awaitable[T]]:
        async def call(*args: P.args, **kwargs: P.kwargs) -> T:
            result: Future[T] = Future()
            self._next.set_result((partial(handler, *args, **kwargs), result))
            return await asyncio.wrap_future(result)

        return call

    def respond(self, server: Server[Any]) -> HttpResponse:
        served: Future[Any] = submit(self._serve(server))
        while self._next in wait([self._next, served], return_when=FIRST_COMPLETED).done:
            (function, result), self._next = self._next.result(), Future()
            try:
                result.set_result(function())
            except Exception as error:
                result.set_exception(error)
            except BaseException:
                served.cancel()
                raise
        served.result()
        return self._response

    async def _serve(self, server: Server[Any]) -> None:
        _serving.set(True)
        received = [{"type": "http.request", "body": self.body}]

        async def receive() -> dict[str, Any]:
            # The client never seems to leave, since its call goes on either way.
            return received.pop() if received else await asyncio.Future()

        manager = StreamableHTTPSessionManager(
            server, json_response=True, stateless=True, max_request_body_size=body_limit()
        )
        async with manager.run():
            await manager.handle_request(self._scope(), receive, self._send)

    def _scope(self) -> dict[str, Any]:
        request = self.request
        wanted = [(name.lower(), value) for name, value in request.headers.items()]
        headers = [
            (name.encode("latin-1"), value.encode("latin-1", "replace"))
            for name, value in wanted
            if name in ("accept", "content-type") or name.startswith("mcp-")
        ]
        return {"type": "http", "method": request.method, "path": request.path, "query_string": b"", "headers": headers}

    async def _send(self, message: MutableMapping[str, Any]) -> None:
        if message["type"] == "http.response.start":
            headers = {name.decode(): value.decode() for name, value in message["headers"]}
            self._response = HttpResponse(status=message["status"], headers=headers)
        else:
            self._response.write(message.get("body", b""))
