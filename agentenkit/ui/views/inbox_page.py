"""The inbox's page, and the socket and the polls that keep it up to date."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, suppress
from typing import Any
from urllib.parse import urlencode, urlsplit

from django.db import Error
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from agentenkit import feed, web
from agentenkit.definitions.context import User
from agentenkit.models.thread import owner_key
from agentenkit.ui import fragments
from agentenkit.ui.base_consumer import PageConsumer
from agentenkit.ui.fragments import Viewer
from agentenkit.ui.inbox import Listing
from agentenkit.ui.views import http

# However many hints come, a socket rests this long between two readings.
REST_SECONDS = 1
# It also reads with no hint: one may be lost, and nothing announces a change of permissions.
REPAIR_SECONDS = 10
ENDED = fragments.event("ACCESS_LOST", fragments.region("inbox", ""))


@http.view("GET")
def page(request: HttpRequest) -> HttpResponse:
    viewer = Viewer.of(request)
    if not viewer.user.is_authenticated:
        return http.login_redirect(request)
    query = {name: request.GET[name] for name in ("start", "call") if name in request.GET}
    listing = Listing.read(viewer.user, query)
    context = {
        "list": listing.render(viewer),
        "version": listing.version,
        "shown": listing.shown,
        "query": urlencode(query),
        "from_itself": urlsplit(http.came_from(request)).path == request.path,
    }
    return render(request, "agentenkit/inbox/page.html", context)


@http.view("GET")
def poll(request: HttpRequest) -> HttpResponse:
    if not http.is_scripted(request):
        return http.not_a_poll(request)
    return http.fragments(OpenPage(request.GET).update(web.user_of(request)))


class OpenPage:
    """What a browser shows of the inbox."""

    def __init__(self, query: Mapping[str, Any]) -> None:
        self.query = query
        self.version, self.shown = query.get("version", ""), query.get("shown", "")
        self.changed_at, self.expects_endings = time.monotonic(), False

    def update(self, user: User) -> str:
        """The fragments that bring it up to date."""
        if not user.is_authenticated:
            return ENDED
        listing = Listing.read(user, self.query, self.shown)
        version, swap = listing.version, ""
        if version != self.version:
            swap, self.changed_at = fragments.region("inbox", listing.render(Viewer(user))), time.monotonic()
        self.version, self.shown, self.expects_endings = version, listing.shown, listing.expects_endings
        return swap + fragments.data(version=version, shown=self.shown)

    @property
    def seconds_to_next_reading(self) -> float:
        """No hint tells how an approved call ended, so it looks soon after a change, and then ever less often."""
        return min(time.monotonic() - self.changed_at, REPAIR_SECONDS) if self.expects_endings else REPAIR_SECONDS


class InboxConsumer(PageConsumer):
    """Its query has the page's own, `version`, `shown` and `language`."""

    async def serve(self) -> None:
        user = await feed.in_reader_thread(self.read_user)
        hinted, page = asyncio.Event(), OpenPage(self.request.GET)
        async with aclosing(feed.watch(owner_key(user), inbox=True)) as batches:
            await anext(batches)
            listening = asyncio.create_task(_listen(batches, hinted))
            try:
                while True:
                    hinted.clear()
                    began = time.monotonic()
                    # What fails here is shown by the next reading.
                    with suppress(Error):
                        html = await feed.in_reader_thread(lambda: page.update(self.read_user()))
                        await self.push(html)
                        if html == ENDED:
                            return
                    # Slow readings leave the shared threads to the chats for most of the time.
                    await asyncio.sleep(max(REST_SECONDS, min(3 * (time.monotonic() - began), REPAIR_SECONDS)))
                    with suppress(TimeoutError):
                        await asyncio.wait_for(hinted.wait(), page.seconds_to_next_reading)
            finally:
                listening.cancel()
                await asyncio.wait([listening])


async def _listen(batches: AsyncIterator[object], hinted: asyncio.Event) -> None:
    async for _batch in batches:
        hinted.set()
