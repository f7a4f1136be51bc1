"""The inbox's page, and the socket and the polls that keep it up to date."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, suppress
from functools import partial
from typing import Any
from urllib.parse import urlencode

from django.contrib.auth.views import redirect_to_login
from django.db import Error
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from agentenkit import feed, web
from agentenkit.definitions.context import User
from agentenkit.models.thread import owner_key
from agentenkit.ui import fragments, http
from agentenkit.ui.fragments import Viewer
from agentenkit.ui.inbox import Inbox
from agentenkit.ui.sockets import PageSocket

# However many hints come, a socket rests this long between two readings.
REST_SECONDS = 1
# It also reads with no hint: one may be lost, and nothing announces a change of permissions.
REPAIR_SECONDS = 10
ENDED = fragments.event("ACCESS_LOST", fragments.region("inbox", ""))


@http.view("GET")
def page(request: HttpRequest) -> HttpResponse:
    viewer = Viewer.of(request)
    if not viewer.user.is_authenticated:
        return redirect_to_login(request.get_full_path())
    query = {name: request.GET[name] for name in ("start", "call") if name in request.GET}
    inbox = Inbox.read(viewer.user, query)
    context = {"list": inbox.render(viewer, query), "version": inbox.version, "query": urlencode(query)}
    return render(request, "agentenkit/inbox/page.html", context)


@http.view("GET")
def poll(request: HttpRequest) -> HttpResponse:
    if not http.is_scripted(request):
        return http.not_a_poll(request)
    return http.fragments(_update(web.user_of(request), request.GET, request.GET.get("version", ""))[0])


def _update(user: User, query: Mapping[str, Any], shown: str) -> tuple[str, str]:
    """The fragments for a page that has the version `shown`, and the version that it then has."""
    if not user.is_authenticated:
        return ENDED, shown
    inbox = Inbox.read(user, query)
    version = inbox.version
    swap = fragments.region("inbox", inbox.render(Viewer(user), query)) if version != shown else ""
    return swap + fragments.data(version=version), version


class InboxSocket(PageSocket):
    """Its query has the page's own, `version` and `language`."""

    async def serve(self) -> None:
        user = await feed.off_loop(self.read_user)
        hinted, version = asyncio.Event(), self.request.GET.get("version", "")
        async with aclosing(feed.watch(owner_key(user), inbox=True)) as batches:
            await anext(batches)
            listening = asyncio.create_task(_listen(batches, hinted))
            try:
                while True:
                    hinted.clear()
                    began = time.monotonic()
                    # What fails here is shown by the next reading.
                    with suppress(Error):
                        html, version = await feed.off_loop(partial(self._read, version))
                        await self.push(html)
                        if html == ENDED:
                            return
                    # Slow readings leave the shared threads to the chats for most of the time.
                    await asyncio.sleep(max(REST_SECONDS, min(3 * (time.monotonic() - began), REPAIR_SECONDS)))
                    with suppress(TimeoutError):
                        await asyncio.wait_for(hinted.wait(), REPAIR_SECONDS)
            finally:
                listening.cancel()
                await asyncio.wait([listening])

    def _read(self, shown: str) -> tuple[str, str]:
        return _update(self.read_user(), self.request.GET, shown)


async def _listen(batches: AsyncIterator[object], hinted: asyncio.Event) -> None:
    async for _batch in batches:
        hinted.set()
