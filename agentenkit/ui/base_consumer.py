"""A socket that pushes fragments to one of the site's own pages. connection.js is its other end."""

import asyncio
import io
import logging
import secrets
from collections.abc import Callable
from typing import Any

from channels.exceptions import StopConsumer
from channels.generic.websocket import AsyncWebsocketConsumer
from django.conf import settings
from django.core.exceptions import DisallowedHost
from django.core.handlers.asgi import ASGIRequest, get_script_prefix
from django.http import HttpRequest, HttpResponse
from django.middleware.csrf import CsrfViewMiddleware
from django.urls import set_script_prefix
from django.utils import translation

from agentenkit import web
from agentenkit.compat.daphne import disconnect_error
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.ui.views import http
from agentenkit.worker import embedded

logger = logging.getLogger(__name__)

# Daphne closes a socket over a message of more than 1 MiB, and a character may take four bytes.
FRAME_CHARS = 250_000
# Daphne buffers whatever a client does not read. So after this much we wait until the client shows that it has read it.
UNREAD_CHARS = 500_000
RETRY_SECONDS = 60
HEARTBEAT_SECONDS = 25
CLOSE_REFUSED, CLOSE_TOO_SLOW, CLOSE_FAILED = 4403, 4408, 4500


class PageConsumer(AsyncWebsocketConsumer):
    """A subclass writes `serve`, which runs in the page's language until it returns or the client leaves."""

    # No layer has this name, so the socket opens no channel: the feed has the process's one subscription.
    channel_layer_alias = ""

    request: HttpRequest
    # Gives the session's user as it is now. It queries.
    read_user: Callable[[], User]

    def __init__(self) -> None:
        super().__init__()
        self.task: asyncio.Task[None] | None = None
        self.unread, self.question = 0, ""
        self.answered, self.pushing = asyncio.Event(), asyncio.Lock()

    async def serve(self) -> None:
        raise NotImplementedError

    async def push(self, html: str) -> None:
        """Parts of a long message each begin with "+". A line that begins with "?" must be sent back."""
        async with self.pushing:
            if len(html) <= FRAME_CHARS:
                await self._write(html)
            else:
                for start in range(0, len(html), FRAME_CHARS):
                    await self._write("+" + html[start : start + FRAME_CHARS])
                await self._write("\n")

    async def _write(self, frame: str) -> None:
        if self.unread > UNREAD_CHARS:
            self.question = "?" + secrets.token_hex(8)
            self.answered.clear()
            await self.send(self.question)
            await asyncio.wait_for(self.answered.wait(), RETRY_SECONDS)
            self.unread = 0
        self.unread += len(frame)
        await self.send(frame)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            if self.task:
                self.task.cancel()

    async def dispatch(self, message: Any) -> None:
        # Channels' own dispatch visits Django's one thread for each message, where a slow query delays all sockets.
        if message["type"] == "websocket.connect":
            await self.connect()
        elif message["type"] == "websocket.disconnect":
            raise StopConsumer
        elif message.get("text") == self.question:
            self.answered.set()

    async def connect(self) -> None:
        scheme = "https" if self.scope.get("scheme") == "wss" else "http"
        self.request = ASGIRequest({**self.scope, "method": "GET", "scheme": scheme}, io.BytesIO())
        if not is_own_origin(self.request):
            await self.close()
            return
        self.read_user = web.session_reader(self.request.COOKIES.get(settings.SESSION_COOKIE_NAME))
        # After a restart, an open page may come back with no request. A test's communicator names no server.
        if "server" in self.scope:
            embedded.start()
        await self.accept()
        self.task = asyncio.create_task(self._run())

    async def _run(self) -> None:
        set_script_prefix(get_script_prefix(self.scope))
        translation.activate(http.language(self.request.GET.get("language")) or settings.LANGUAGE_CODE)
        code = CLOSE_REFUSED
        try:
            await self.serve()
        except Refused:
            pass
        except TimeoutError:
            code = CLOSE_TOO_SLOW
        except disconnect_error():
            return
        except Exception:
            logger.exception("A page's socket failed.")
            code = CLOSE_FAILED
        await self.close(code)


def is_own_origin(request: HttpRequest) -> bool:
    """As for a form: this host and port, or one of CSRF_TRUSTED_ORIGINS."""
    try:
        host = request.get_host()
    except DisallowedHost:
        return False
    if "Origin" not in request.headers:
        return False
    csrf: Any = CsrfViewMiddleware(lambda request: HttpResponse())
    # Daphne does not tell a socket whether it is encrypted.
    return request.headers["Origin"] == f"https://{host}" or bool(csrf._origin_verified(request))
