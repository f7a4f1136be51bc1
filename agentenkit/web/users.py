"""Who sent a request: a user or a visitor, and from which address."""

import ipaddress
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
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
def identified_sender(request: HttpRequest, user: User) -> Iterator[User]:
    """Yield the user. A new visitor gets a key to own threads with, which is saved only if the block succeeds."""
    if user.is_authenticated or user.key:
        yield user
        return
    visitor = access.Visitor(secrets.token_hex(16), user.address)
    yield visitor
    request.session[VISITOR_KEY] = visitor.key
    # Save now, so that a stream in the same response can read it.
    request.session.save()


def keep_session_cookie(request: HttpRequest) -> None:
    """For AJAX. Django deletes an ended session's cookie, so a request sent just before a login would undo it."""
    request.COOKIES.pop(settings.SESSION_COOKIE_NAME, None)


@routers.on_primary()
def load_session_user(session_key: str | None) -> User:
    """Query for the session's current user. A socket or a stream calls this again, since it can outlive a logout."""
    request = HttpRequest()
    request.session = import_module(settings.SESSION_ENGINE).SessionStore(session_key)
    request.user = auth.get_user(request)
    return user_of(request)


def address_of(request: HttpRequest) -> str:
    """The client's address, as the outermost of `PROXIES` saw it. For IPv6 its /64, all of which one client can use."""
    hops = [*filter(None, request.headers.get("X-Forwarded-For", "").split(",")), request.META.get("REMOTE_ADDR", "")]
    try:
        address = ipaddress.ip_address(hops[max(len(hops) - 1 - config().proxies, 0)].strip())
    except ValueError:
        return "unknown"
    if isinstance(address, ipaddress.IPv6Address):
        return str(address.ipv4_mapped or ipaddress.ip_network((address, 64), strict=False))
    return str(address)
