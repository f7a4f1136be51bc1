"""Identifies the caller, by token or else by session. A session must also pass the CSRF check."""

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

from agentenkit import access, web
from agentenkit.conf import config
from agentenkit.definitions.context import User
from agentenkit.errors import Refused


@dataclass(frozen=True)
class Caller:
    user: User
    # Loads the user again, for a stream, which can outlive a logout or a revoked token.
    reload_user: Callable[[], User]
    by_token: bool = False


def identify(request: HttpRequest) -> Caller:
    if caller := identify_by_token(request):
        return caller
    if config().authenticate and "Authorization" in request.headers and not request.user.is_authenticated:
        raise Refused(_("The token is not valid."), reason="unauthenticated")
    if CsrfViewMiddleware(_empty_view).process_view(request, _empty_view, (), {}):
        message = _("The CSRF check failed. Send the CSRF cookie and its token, from a trusted origin.")
        raise Refused(message, reason="csrf")
    # The session's key is read at each call, since a visitor has no session until their first send.
    return Caller(web.user_of(request), lambda: web.load_session_user(request.session.session_key))


def identify_by_token(request: HttpRequest) -> Caller | None:
    if path := config().authenticate:
        authenticate, cookieless = import_string(path), _without_cookies(request)
        user = authenticate(cookieless)
        if user and user.is_authenticated and user.is_active:
            return Caller(user, lambda: authenticate(copy(cookieless)) or access.Visitor(), by_token=True)
    return None


def _without_cookies(request: HttpRequest) -> HttpRequest:
    """A copy for `AUTHENTICATE`, which skips the CSRF check and so must not see cookies: forged requests have them."""
    cookieless = copy(request)
    # Remove what was derived from the cookies: the cached headers, and any user that a middleware has cached.
    for name in [name for name in vars(cookieless) if name == "headers" or name.endswith("user")]:
        delattr(cookieless, name)
    cookieless.META = {name: value for name, value in request.META.items() if name != "HTTP_COOKIE"}
    cookieless.COOKIES = {}
    cookieless.session = import_module(settings.SESSION_ENGINE).SessionStore()
    cookieless.user = AnonymousUser()
    return cookieless


def _empty_view(request: HttpRequest) -> HttpResponse:
    return HttpResponse()
