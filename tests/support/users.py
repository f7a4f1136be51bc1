import uuid

import requests
from django.conf import settings
from django.contrib.auth import get_user_model
from django.contrib.auth.models import Permission
from django.test import Client
from django.utils.crypto import get_random_string

PASSWORD = "password"


def make_user(*permissions, **fields):
    """A new user with a unique name, in whichever database the ORM is on."""
    username = fields.pop("username", None) or f"user-{uuid.uuid4().hex[:8]}"
    fields = {"email": f"{username}@example.com", "password": PASSWORD, **fields}
    user = get_user_model().objects.create_user(username, **fields)
    for permission in permissions:
        app_label, codename = permission.split(".")
        user.user_permissions.add(Permission.objects.get(content_type__app_label=app_label, codename=codename))
    return user


def client_for(user, **options):
    """Django's test client, logged in unless `user` is None."""
    client = Client(**options)
    if user is not None:
        client.force_login(user)
    return client


def cookies_for(user):
    """The cookies of a new session."""
    return {name: morsel.value for name, morsel in client_for(user).cookies.items()}


class HttpSession(requests.Session):
    """Takes paths for URLs, and sends a session cookie and a CSRF token."""

    def __init__(self, url, user=None):
        super().__init__()
        self.url = url
        self.trust_env = False
        token = get_random_string(32)
        for name, value in {**cookies_for(user), settings.CSRF_COOKIE_NAME: token}.items():
            self.cookies.set(name, value, domain="127.0.0.1")
        self.headers["X-CSRFToken"] = token

    def request(self, method, url, **options):
        return super().request(method, self.url + url if url.startswith("/") else url, **{"timeout": 30, **options})

    @property
    def socket_headers(self):
        """What a WebSocket handshake needs to belong to this session."""
        return {"Origin": self.url, "Cookie": "; ".join(f"{name}={value}" for name, value in self.cookies.items())}
