"""Serves a follower as server-sent events, under ASGI or WSGI."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing
from functools import partial
from typing import Protocol

from asgiref.sync import SyncToAsync, sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, StreamingHttpResponse

from agentenkit import database, feed
from agentenkit.feed import Follower, Update

HEARTBEAT_SECONDS = 15
HEARTBEAT = b": heartbeat\n\n"
HEADERS = {
    "Cache-Control": "no-store, no-transform",
    # nginx and GZipMiddleware would each hold events back.
    "X-Accel-Buffering": "no",
    "Content-Encoding": "identity",
}


class Renderer(Protocol):
    # Once it is, the response ends.
    finished: bool

    def queries(self, update: Update) -> bool:
        """Whether rendering it needs the database."""

    def render(self, update: Update) -> str: ...


def event_stream(request: HttpRequest, follower: Follower, renderer: Renderer) -> StreamingHttpResponse:
    chunks = _followed(follower, renderer) if isinstance(request, ASGIRequest) else _polled(follower, renderer)
    return StreamingHttpResponse(chunks, content_type="text/event-stream", headers=HEADERS)


def _chunk(renderer: Renderer, updates: list[Update]) -> bytes:
    return "".join([renderer.render(update) for update in updates if not renderer.finished]).encode()


async def _followed(follower: Follower, renderer: Renderer) -> AsyncIterator[bytes]:
    await _leave_request_thread()
    async with aclosing(feed.follow(follower, heartbeat=HEARTBEAT_SECONDS)) as batches:
        async for updates in batches:
            if any(map(renderer.queries, updates)):
                chunk = await feed.off_loop(partial(_chunk, renderer, updates))
            else:
                chunk = _chunk(renderer, updates)
            yield chunk or HEARTBEAT
            if renderer.finished:
                return


def _polled(follower: Follower, renderer: Renderer) -> Iterator[bytes]:
    said_at = time.monotonic()
    with closing(feed.poll(follower)) as batches:
        for updates in batches:
            chunk = _chunk(renderer, updates)
            database.release()
            if chunk or time.monotonic() - said_at >= HEARTBEAT_SECONDS:
                yield chunk or HEARTBEAT
                said_at = time.monotonic()
            if renderer.finished:
                return


async def _leave_request_thread() -> None:
    """Django keeps a thread for each request until its response ends, with the connection that the view opened.

    asgiref starts another if the request needs one again, as it does to close the response.
    """
    await sync_to_async(database.release)()
    context = SyncToAsync.thread_sensitive_context.get(None)
    if context and (executor := SyncToAsync.context_to_thread_executor.pop(context, None)):
        executor.shutdown(wait=False)
