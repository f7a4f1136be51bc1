"""A ready ASGI application: Django, and the chat's sockets."""

import gc
from importlib import import_module

from channels.routing import ProtocolTypeRouter, URLRouter
from django.core.asgi import get_asgi_application


def _build() -> ProtocolTypeRouter:
    http = get_asgi_application()
    # Only now are the apps loaded.
    from agentenkit.checks import refuse_to_start_if_wrong
    from agentenkit.routing import websocket_urlpatterns

    refuse_to_start_if_wrong()
    # Otherwise the first message would wait for this import.
    import_module("agentenkit.worker.outbox")
    # What is loaded by now lives as long as the process, so the garbage collector need not scan it again.
    gc.freeze()
    return ProtocolTypeRouter({"http": http, "websocket": URLRouter(websocket_urlpatterns)})


application = _build()
