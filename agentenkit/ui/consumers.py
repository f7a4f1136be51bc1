"""The chat's socket: one thread, and the list beside it."""

import asyncio
import logging
from contextlib import aclosing
from functools import partial

from django.db import Error

from agentenkit import access, bus, feed
from agentenkit.actions.threads import PAGE_THREADS
from agentenkit.compat.daphne import disconnect_error
from agentenkit.errors import Refused
from agentenkit.ui import fragments
from agentenkit.ui.base_consumer import HEARTBEAT_SECONDS, PageConsumer
from agentenkit.ui.chats import Chat
from agentenkit.ui.fragments import Viewer
from agentenkit.ui.renderer import PageRenderer
from agentenkit.ui.views.chat import follower_for

logger = logging.getLogger(__name__)

# A run's first changes come in a burst, which costs the list one query.
LIST_SECONDS = 0.3


class ChatConsumer(PageConsumer):
    """Its query has `thread`, `cursor` and `language`; and for the list `threads`, with the chat's own query."""

    async def serve(self) -> None:
        follower = follower_for(self.request, await feed.in_reader_thread(self.read_user), self.read_user)
        listing = asyncio.create_task(self._list(follower)) if "threads" in self.request.GET else None
        try:
            await self._follow(follower)
        finally:
            if listing:
                listing.cancel()

    async def _follow(self, follower: feed.Follower) -> None:
        async with aclosing(feed.follow(follower, PageRenderer(follower), heartbeat=HEARTBEAT_SECONDS)) as batches:
            async for html in batches:
                await self.push(html)

    async def _list(self, follower: feed.Follower) -> None:
        changed: set[str] = set()
        async with aclosing(feed.watch(follower.owner)) as batches:
            async for items in batches:
                changed.update(item.thread for item in items if isinstance(item, bus.Notice))
                if not changed:
                    continue
                # What fails here is shown with the next change.
                try:
                    await self.push(await feed.in_reader_thread(partial(self._rows, changed)))
                    changed.clear()
                except (Error, Refused, TimeoutError, disconnect_error()):
                    pass
                except Exception:
                    logger.exception("The list of threads cannot be shown.")
                await asyncio.sleep(LIST_SECONDS)

    def _rows(self, ids: set[str]) -> str:
        viewer = Viewer(self.read_user())
        chat = Chat.named_in(self.request.GET, viewer.user)
        found = access.threads(viewer.user).filter(pk__in=ids).select_related("run").defer("summary", "state")
        threads = [thread for thread in found.order_by("-updated_at") if chat.holds(thread)]
        rows = "".join(viewer.render("threads/row", thread=thread) for thread in threads[:PAGE_THREADS])
        gone = (fragments.swap("delete", f"#ak-thread-{pk}") for pk in ids - {str(thread.pk) for thread in threads})
        moved = fragments.swap("upsertFirst", "[data-ak=threads]", rows)
        return fragments.event("THREADS_CHANGED", moved + "".join(gone))
