"""Serves a follower as server-sent events, under ASGI or WSGI."""

import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, StreamingHttpResponse

from agentenkit import db, feed
from agentenkit.compat.asgiref import release_request_thread
from agentenkit.feed import Follower, Update

HEARTBEAT_SECONDS = 15
HEARTBEAT = b": heartbeat\n\n"
HEADERS = {
    "Cache-Control": "no-store, no-transform",
    # Turn off buffering in nginx and in GZipMiddleware.
    "X-Accel-Buffering": "no",
    "Content-Encoding": "identity",
}


class EventSource(ABC):
    """A `feed.streaming.Renderer` of server-sent events."""

    # Set it to end the response.
    finished = False

    def queries(self, update: Update) -> bool:
        return False

    @abstractmethod
    def events_of(self, update: Update) -> str: ...

    def render(self, updates: list[Update]) -> str:
        return "".join([self.events_of(update) for update in updates if not self.finished])


def event_stream(request: HttpRequest, follower: Follower, source: EventSource) -> StreamingHttpResponse:
    chunks = _async_chunks(follower, source) if isinstance(request, ASGIRequest) else _sync_chunks(follower, source)
    return StreamingHttpResponse(chunks, content_type="text/event-stream", headers=HEADERS)


async def _async_chunks(follower: Follower, source: EventSource) -> AsyncIterator[bytes]:
    # Otherwise each open stream would keep its view's thread and database connection.
    await sync_to_async(db.close_connections)()
    release_request_thread()
    async with aclosing(feed.follow(follower, source, heartbeat=HEARTBEAT_SECONDS)) as batches:
        async for events in batches:
            yield events.encode() or HEARTBEAT
            if source.finished:
                return


def _sync_chunks(follower: Follower, source: EventSource) -> Iterator[bytes]:
    sent_at = time.monotonic()
    with closing(feed.poll(follower, source)) as batches:
        for events in batches:
            if events or time.monotonic() - sent_at >= HEARTBEAT_SECONDS:
                yield events.encode() or HEARTBEAT
                sent_at = time.monotonic()
            if source.finished:
                return
