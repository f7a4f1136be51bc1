"""Who sent a request: a user or a visitor, and from which address."""

import ipaddress
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from importlib import import_module

from django.conf import settings
from django.contrib import auth
from django.http import HttpRequest

from agentenkit import access
from agentenkit.conf import config
from agentenkit.db import routers
from agentenkit.definitions.context import User

VISITOR_KEY = "agentenkit_visitor"


def user_of(request: HttpRequest) -> User:
    """The session's user, or a `Visitor`."""
    if request.user.is_authenticated:
        return request.user
    return access.Visitor(request.session.get(VISITOR_KEY, ""), address_of(request))


@contextmanager
def sender(request: HttpRequest, user: User) -> Iterator[User]:
    """A new visitor gets a key, so that they can own threads. Their session keeps it only if the block succeeds."""
    if user.is_authenticated or user.key:
        yield user
        return
    visitor = access.Visitor(secrets.token_hex(16), user.address)
    yield visitor
    request.session[VISITOR_KEY] = visitor.key
    # Now, so that a stream in the same response can read it.
    request.session.save()


def spare_session_cookie(request: HttpRequest) -> None:
    """For a script's request. Django deletes the cookie of an ended session: just after a login, the new one."""
    request.COOKIES.pop(settings.SESSION_COOKIE_NAME, None)


def session_reader(session_key: str | None) -> Callable[[], User]:
    """Reads who holds a session anew on each call, since a socket or a stream outlives a logout."""

    @routers.on_primary()
    def read() -> User:
        request = HttpRequest()
        request.session = import_module(settings.SESSION_ENGINE).SessionStore(session_key)
        request.user = auth.get_user(request)
        return user_of(request)

    return read


def rereader(request: HttpRequest, authenticate: Callable[[HttpRequest], User]) -> Callable[[], User]:
    """As `session_reader`, for a token client."""
    return lambda: authenticate(copy(request)) or access.Visitor()


def address_of(request: HttpRequest) -> str:
    """The client's address as the outermost of `PROXIES` saw it. An IPv6 client has a whole /64 to choose from."""
    hops = [*filter(None, request.headers.get("X-Forwarded-For", "").split(",")), request.META.get("REMOTE_ADDR", "")]
    try:
        address = ipaddress.ip_address(hops[max(len(hops) - 1 - config().proxies, 0)].strip())
    except ValueError:
        return "unknown"
    if isinstance(address, ipaddress.IPv6Address):
        return str(address.ipv4_mapped or ipaddress.ip_network((address, 64), strict=False))
    return str(address)
