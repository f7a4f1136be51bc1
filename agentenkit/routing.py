"""The sockets, for a `URLRouter`. They check the Origin and read the session themselves, so need no middleware."""

from typing import Any

from django.urls import re_path

from agentenkit.ui.consumers import ChatSocket

websocket_urlpatterns: list[Any] = [
    re_path(r"^(?:.*/)?agentenkit/live/$", ChatSocket.as_asgi()),  # type: ignore[arg-type]
]
