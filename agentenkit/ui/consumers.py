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
from agentenkit.ui.views.chat import make_follower
from agentenkit.ui.views.http import is_other_user

logger = logging.getLogger(__name__)

# A run's first changes come in a burst. With this pause, the list makes one query for them all.
LIST_PAUSE_SECONDS = 0.3


class ChatConsumer(PageConsumer):
    """Its query has `thread`, `cursor`, `language`, `user`, and for the list `threads` and the chat's own query."""

    async def serve(self) -> None:
        user = await feed.in_reader_thread(self.read_user)
        # Back may bring up an earlier user's page from the browser's cache.
        if is_other_user(self.request.GET.get("user"), user):
            await self.push(fragments.event("ACCESS_LOST"))
            return
        follower = make_follower(self.request, user, self.read_user)
        list_task = asyncio.create_task(self._follow_list(follower)) if "threads" in self.request.GET else None
        try:
            renderer = PageRenderer(follower, self.request.GET.get("usage", ""))
            batches = feed.follow(follower, renderer, heartbeat=HEARTBEAT_SECONDS)
            async with aclosing(batches):
                async for html in batches:
                    await self.push(html)
        finally:
            if list_task:
                list_task.cancel()

    async def _follow_list(self, follower: feed.Follower) -> None:
        changed: set[str] = set()
        async with aclosing(feed.watch(follower.owner)) as batches:
            async for items in batches:
                changed.update(item.thread for item in items if isinstance(item, bus.Notice))
                if not changed:
                    continue
                # After a failure the ids stay in `changed`, and are tried again with the next change.
                try:
                    await self.push(await feed.in_reader_thread(partial(self._render_rows, changed)))
                    changed.clear()
                except (Error, Refused, TimeoutError, disconnect_error()):
                    pass
                except Exception:
                    logger.exception("The list of threads cannot be shown.")
                await asyncio.sleep(LIST_PAUSE_SECONDS)

    def _render_rows(self, ids: set[str]) -> str:
        viewer = Viewer(self.read_user())
        chat = Chat.from_query(self.request.GET, viewer.user)
        found = access.threads(viewer.user).filter(pk__in=ids).select_related("run").defer("summary", "state")
        threads = [thread for thread in found.order_by("-updated_at") if chat.includes(thread)]
        rows = "".join(viewer.render("threads/row", thread=thread) for thread in threads[:PAGE_THREADS])
        gone = (fragments.swap("delete", f"#ak-thread-{pk}") for pk in ids - {str(thread.pk) for thread in threads})
        moved = fragments.swap("upsertFirst", "[data-ak=threads]", rows)
        return fragments.event("THREADS_CHANGED", moved + "".join(gone))
