"""A ready ASGI application: Django, and the chat's socket."""

from typing import Any

from channels.routing import ProtocolTypeRouter, URLRouter
from django.core.asgi import get_asgi_application


def _build() -> Any:
    http = get_asgi_application()
    # Only now are the apps loaded.
    from agentenkit.checks import refuse_to_start_if_wrong
    from agentenkit.routing import websocket_urlpatterns

    refuse_to_start_if_wrong()
    return ProtocolTypeRouter({"http": http, "websocket": URLRouter(websocket_urlpatterns)})


application = _build()
