"""A socket that pushes fragments to one of the site's own pages. connection.js is its other end."""

import asyncio
import io
import logging
import re
import secrets
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from django.conf import settings
from django.core.exceptions import DisallowedHost
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest
from django.urls import set_script_prefix
from django.utils import translation

from agentenkit import web
from agentenkit.compat.daphne import disconnect_error
from agentenkit.errors import Refused
from agentenkit.ui.views import http
from agentenkit.worker import embedded

logger = logging.getLogger(__name__)

# Daphne closes a socket over a message of more than 1 MiB, and a character may take four bytes.
FRAME_CHARS = 250_000
# Daphne buffers whatever a client does not read. So after this much, wait for the client to acknowledge it.
UNREAD_CHARS = 500_000
ACK_TIMEOUT_SECONDS = 60
HEARTBEAT_SECONDS = 25
CLOSE_REFUSED, CLOSE_TOO_SLOW, CLOSE_FAILED = 4403, 4408, 4500


class PageConsumer:
    """One socket. A subclass writes `serve`, which runs in the page's language until it returns or the client leaves.

    It is plain ASGI. A Channels consumer visits Django's one sync thread for each message, where a slow query would
    delay every socket.
    """

    def __init__(self, request: HttpRequest, send: Callable[[Any], Awaitable[None]]) -> None:
        self.request, self.send = request, send
        # Queries for the session's current user.
        self.read_user = partial(web.load_session_user, request.COOKIES.get(settings.SESSION_COOKIE_NAME))
        self.unread_chars, self.ack_token = 0, ""
        self.acknowledged, self.push_lock = asyncio.Event(), asyncio.Lock()

    @classmethod
    async def application(cls, scope: Any, receive: Any, send: Any) -> None:
        if (await receive())["type"] != "websocket.connect":
            return
        scheme = "https" if scope.get("scheme") == "wss" else "http"
        request = ASGIRequest({**scope, "method": "GET", "scheme": scheme}, io.BytesIO())
        if not is_allowed_origin(request):
            await send({"type": "websocket.close"})
            return
        # After a restart, a socket may come before any HTTP request. A test's communicator names no server.
        if "server" in scope:
            embedded.start()
        await send({"type": "websocket.accept"})
        consumer = cls(request, send)
        task = asyncio.create_task(consumer._run())
        try:
            while (message := await receive())["type"] != "websocket.disconnect":
                if message.get("text") == consumer.ack_token:
                    consumer.acknowledged.set()
        finally:
            task.cancel()

    async def serve(self) -> None:
        raise NotImplementedError

    async def push(self, html: str) -> None:
        """Parts of a long message each begin with "+". A line that begins with "?" must be sent back."""
        async with self.push_lock:
            if len(html) <= FRAME_CHARS:
                await self._write(html)
            else:
                for start in range(0, len(html), FRAME_CHARS):
                    await self._write("+" + html[start : start + FRAME_CHARS])
                await self._write("\n")

    async def _write(self, frame: str) -> None:
        if self.unread_chars > UNREAD_CHARS:
            self.ack_token = "?" + secrets.token_hex(8)
            self.acknowledged.clear()
            await self.send({"type": "websocket.send", "text": self.ack_token})
            await asyncio.wait_for(self.acknowledged.wait(), ACK_TIMEOUT_SECONDS)
            self.unread_chars = 0
        self.unread_chars += len(frame)
        await self.send({"type": "websocket.send", "text": frame})

    async def _run(self) -> None:
        set_script_prefix(self.request.META["SCRIPT_NAME"])
        translation.activate(http.supported_language(self.request.GET.get("language")) or settings.LANGUAGE_CODE)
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
        await self.send({"type": "websocket.close", "code": code})


def is_allowed_origin(request: HttpRequest) -> bool:
    """The rule of Django's CSRF check: this host and port, or one of CSRF_TRUSTED_ORIGINS."""
    try:
        host = request.get_host()
    except DisallowedHost:
        return False
    origin = request.headers.get("Origin", "")
    # Daphne does not tell a socket whether it is encrypted.
    if origin in (f"https://{host}", f"{request.scheme}://{host}"):
        return True
    # "*.example.com" matches that domain and all of its subdomains.
    patterns = (re.escape(each).replace(r"\*\.", r"(?:[^/?#]*\.)?") for each in settings.CSRF_TRUSTED_ORIGINS)
    return any(re.fullmatch(pattern, origin, re.IGNORECASE) for pattern in patterns)
