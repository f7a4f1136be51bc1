"""A ready ASGI application: Django, and the chat's sockets."""

from typing import Any

import django
from asgiref.sync import sync_to_async
from channels.routing import ProtocolTypeRouter, URLRouter
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.base import BaseHandler
from django.http import HttpRequest, HttpResponseBase
from django.urls import Resolver404, resolve

from agentenkit.loop import calm_collector


class Handler(ASGIHandler):
    """For our views, which are sync, it runs the middleware on their thread. Django would switch twice for each."""

    def __init__(self) -> None:
        super().__init__()
        self.on_one_thread = BaseHandler()
        self.on_one_thread.load_middleware()

    async def get_response_async(self, request: HttpRequest) -> HttpResponseBase:
        try:
            ours = resolve(request.path_info).func.__module__.startswith("agentenkit.")
        except Resolver404:
            ours = False
        if ours:
            return await sync_to_async(self.on_one_thread.get_response)(request)
        return await super().get_response_async(request)


def _build() -> Any:
    django.setup(set_prefix=False)
    # Only now are the apps loaded.
    from agentenkit.checks import refuse_to_start_if_wrong
    from agentenkit.routing import websocket_urlpatterns

    refuse_to_start_if_wrong()
    router = ProtocolTypeRouter({"http": Handler(), "websocket": URLRouter(websocket_urlpatterns)})
    calm_collector()
    return router


application = _build()
