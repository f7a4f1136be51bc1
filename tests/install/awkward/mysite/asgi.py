from channels.auth import AuthMiddlewareStack
from channels.generic.websocket import WebsocketConsumer
from channels.routing import ProtocolTypeRouter, URLRouter
from channels.security.websocket import AllowedHostsOriginValidator
from django.core.asgi import get_asgi_application
from django.urls import path

http = get_asgi_application()

from agentenkit.routing import websocket_urlpatterns  # noqa: E402


class WhoAmI(WebsocketConsumer):
    def connect(self):
        self.accept()
        self.send(self.scope["user"].email)


sockets = URLRouter([path("who/", WhoAmI.as_asgi()), *websocket_urlpatterns])
application = ProtocolTypeRouter({"http": http, "websocket": AllowedHostsOriginValidator(AuthMiddlewareStack(sockets))})
