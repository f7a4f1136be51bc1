"""The sockets, for a `URLRouter`. They check the Origin and read the session themselves, so need no middleware."""

from typing import Any

from django.urls import re_path

from agentenkit.ui.consumers import ChatSocket
from agentenkit.ui.inbox_live import InboxSocket

websocket_urlpatterns: list[Any] = [
    re_path(r"^(?:.*/)?agentenkit/live/$", ChatSocket.as_asgi()),  # type: ignore[arg-type]
    re_path(r"^(?:.*/)?agentenkit/inbox/$", InboxSocket.as_asgi()),  # type: ignore[arg-type]
]
