"""Who is calling: the holder of a token, or else of the session, who must pass the CSRF check."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from importlib import import_module

from django.conf import settings
from django.contrib.auth.models import AnonymousUser
from django.http import HttpRequest, HttpResponse
from django.middleware.csrf import CsrfViewMiddleware
from django.utils.module_loading import import_string
from django.utils.translation import gettext as _

from agentenkit import web
from agentenkit.conf import config
from agentenkit.definitions.context import User
from agentenkit.errors import Refused


@dataclass(frozen=True)
class Caller:
    user: User
    # For a stream, which outlives a logout or a revoked token.
    reread: Callable[[], User]


def identify(request: HttpRequest) -> Caller:
    if path := config().authenticate:
        authenticate, bare = import_string(path), _without_cookies(request)
        user = authenticate(bare)
        if user and user.is_authenticated and user.is_active:
            return Caller(user, web.rereader(bare, authenticate))
        if "Authorization" in request.headers and not request.user.is_authenticated:
            raise Refused(_("The token is not valid."), reason="unauthenticated")
    _check_csrf(request)

    def reread() -> User:
        # The key is read late, since a visitor's first send makes the session.
        return web.session_reader(request.session.session_key)()

    return Caller(web.user_of(request), reread)


def _without_cookies(request: HttpRequest) -> HttpRequest:
    """A browser adds cookies to a forged request too, so the function that waives the CSRF check never sees them."""
    bare = copy(request)
    # What was worked out from the cookies, under whatever name a middleware has cached it.
    for name in [name for name in vars(bare) if name == "headers" or name.endswith("user")]:
        delattr(bare, name)
    bare.META = {name: value for name, value in request.META.items() if name != "HTTP_COOKIE"}
    bare.COOKIES = {}
    bare.session = import_module(settings.SESSION_ENGINE).SessionStore()
    bare.user = AnonymousUser()
    return bare


def _check_csrf(request: HttpRequest) -> None:
    def view(request: HttpRequest) -> HttpResponse:
        return HttpResponse()

    if CsrfViewMiddleware(view).process_view(request, view, (), {}):
        message = _("The CSRF check failed. Send the CSRF cookie and its token, from a trusted origin.")
        raise Refused(message, reason="csrf")
