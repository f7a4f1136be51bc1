"""The sockets, for a `URLRouter`. They check the Origin and read the session themselves, so need no middleware."""

from typing import Any

from django.urls import re_path

from agentenkit.ui.consumers import ChatConsumer
from agentenkit.ui.views.inbox_page import InboxConsumer

websocket_urlpatterns: list[Any] = [
    re_path(r"^(?:.*/)?agentenkit/live/$", ChatConsumer.application),  # type: ignore[arg-type]
    re_path(r"^(?:.*/)?agentenkit/inbox/$", InboxConsumer.application),  # type: ignore[arg-type]
]
