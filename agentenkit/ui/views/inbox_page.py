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

# The least time between two reads by one socket.
MIN_READ_SECONDS = 1
# The most: a notice may be lost, and there is none for a change of permissions.
MAX_READ_SECONDS = 10
ACCESS_LOST = fragments.event("ACCESS_LOST", fragments.region("inbox", ""))


@http.view("GET", check_user=False)
def page(request: HttpRequest) -> HttpResponse:
    viewer = Viewer.of(request)
    if not viewer.user.is_authenticated:
        return http.login_redirect(request)
    query = {name: request.GET[name] for name in ("start", "call") if name in request.GET}
    listing = Listing.read(viewer.user, query)
    context = {
        "list": listing.render(viewer),
        "user_tag": http.user_tag(viewer.user),
        "version": listing.version,
        "shown": listing.shown,
        "query": urlencode(query),
        "from_itself": urlsplit(http.back_url(request)).path == request.path,
    }
    return render(request, "agentenkit/inbox/page.html", context)


@http.view("GET")
def poll(request: HttpRequest) -> HttpResponse:
    if not http.is_ajax(request):
        return http.reject_non_ajax(request)
    return HttpResponse(InboxState(request.GET).update(web.user_of(request)))


class InboxState:
    """What a browser shows of the inbox."""

    def __init__(self, query: Mapping[str, Any]) -> None:
        self.query = query
        self.version, self.shown = query.get("version", ""), query.get("shown", "")
        self.changed_at, self.has_open_calls = time.monotonic(), False

    def update(self, user: User) -> str:
        """The fragments that bring it up to date."""
        if not user.is_authenticated or http.is_other_user(self.query.get("user"), user):
            return ACCESS_LOST
        listing = Listing.read(user, self.query, self.shown)
        version, swap = listing.version, ""
        if version != self.version:
            swap, self.changed_at = fragments.region("inbox", listing.render(Viewer(user))), time.monotonic()
        self.version, self.shown, self.has_open_calls = version, listing.shown, listing.has_open_calls
        return swap + fragments.data(version=version, shown=self.shown)

    @property
    def seconds_to_next_read(self) -> float:
        """There is no notice when an approved call ends, so read soon after a change, and then back off."""
        return min(time.monotonic() - self.changed_at, MAX_READ_SECONDS) if self.has_open_calls else MAX_READ_SECONDS


class InboxConsumer(PageConsumer):
    """Its query has the page's own, `version`, `shown` and `language`."""

    async def serve(self) -> None:
        user = await feed.in_reader_thread(self.read_user)
        notified, page = asyncio.Event(), InboxState(self.request.GET)
        async with aclosing(feed.watch(owner_key(user), inbox=True)) as batches:
            await anext(batches)
            listening = asyncio.create_task(_listen(batches, notified))
            try:
                while True:
                    notified.clear()
                    began = time.monotonic()
                    # After a database error, the next read tries again.
                    with suppress(Error):
                        html = await feed.in_reader_thread(lambda: page.update(self.read_user()))
                        await self.push(html)
                        if html == ACCESS_LOST:
                            return
                    # Wait longer after a slow read, so that chats get most of the shared threads' time.
                    await asyncio.sleep(max(MIN_READ_SECONDS, min(3 * (time.monotonic() - began), MAX_READ_SECONDS)))
                    with suppress(TimeoutError):
                        await asyncio.wait_for(notified.wait(), page.seconds_to_next_read)
            finally:
                listening.cancel()
                await asyncio.wait([listening])


async def _listen(batches: AsyncIterator[object], notified: asyncio.Event) -> None:
    async for _batch in batches:
        notified.set()
