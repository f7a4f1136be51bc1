"""Helpers that the page's views share."""

import hashlib
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import redirect_to_login
from django.db import transaction
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.urls import reverse
from django.utils import translation
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_protect
from django.views.decorators.http import require_http_methods
from django_htmx.http import HttpResponseClientRedirect
from django_htmx.middleware import HtmxDetails

from agentenkit import web
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.models.thread import owner_key

View = Callable[..., HttpResponse]

# On a request, this header marks the page's script and gives its language. On a response, it gives the kind of body,
# and shows that the response is the app's and not a proxy's or a login page.
HEADER = "Agentenkit"
# The `user_tag` of the user for whom the requesting page was rendered.
USER_HEADER = "Agentenkit-User"


def view(method: str, *, check_user: bool = True) -> Callable[[View], View]:
    """Decorate a view: the policy checks access, the actions open transactions, and `Refused` becomes a response.

    With `check_user`, it refuses a request from a page whose user is no longer logged in. The request would otherwise
    count as a visitor's, or as that of whoever has logged in since.
    """

    def decorate(function: View) -> View:
        @wraps(function)
        def wrapper(request: HttpRequest, **kwargs: Any) -> HttpResponse:
            if ajax := is_ajax(request):
                web.keep_session_cookie(request)
            if (
                check_user
                and USER_HEADER in request.headers
                and is_other_user(request.headers[USER_HEADER], web.user_of(request))
            ):
                return HttpResponse(status=403, headers={HEADER: "logged_out"})
            with translation.override(supported_language(request.headers.get(HEADER))):
                try:
                    response = function(request, **kwargs)
                except Refused as refusal:
                    response = refusal_response(request, refusal)
            if ajax:
                response.setdefault(HEADER, "fragments")
            return response

        methods = ["GET", "HEAD"] if method == "GET" else [method]
        checked = require_http_methods(methods)(csrf_protect(wrapper))
        return transaction.non_atomic_requests(login_not_required(never_cache(web.view_on_primary(checked))))

    return decorate


def user_tag(user: User) -> str:
    """Tells a page's script one user from the next. A visitor has none."""
    return hashlib.sha256(owner_key(user).encode()).hexdigest()[:32] if user.is_authenticated else ""


def is_other_user(tag: str | None, user: User) -> bool:
    """Whether a page was rendered for a user who is not this one."""
    return bool(tag) and tag != user_tag(user)


def supported_language(code: str | None) -> str | None:
    """The language of the host's page. The locale middleware may choose another for the app's URLs."""
    try:
        return translation.get_supported_language_variant(code or "")
    except LookupError:
        return translation.get_language()


def is_ajax(request: HttpRequest) -> bool:
    return HEADER in request.headers or bool(HtmxDetails(request))


def reject_non_ajax(request: HttpRequest) -> HttpResponse:
    """It may be a socket's handshake, which a WSGI server or a proxy passed on as a plain request."""
    return HttpResponse(status=426 if "Sec-WebSocket-Key" in request.headers else 400)


def form_response(request: HttpRequest, query: str | None = None) -> HttpResponse:
    """Empty for the script, which gets the result from the feed. Otherwise redirect back, or to the chat's `query`."""
    if is_ajax(request):
        return HttpResponse()
    back, chat = back_url(request), reverse("agentenkit:chat")
    if query is not None and back.partition("?")[0] in (chat, request.build_absolute_uri(chat)):
        back = f"{chat}?{query}"
    return HttpResponseRedirect(back, status=303)


def login_redirect(request: HttpRequest) -> HttpResponse:
    response, htmx = redirect_to_login(request.get_full_path()), HtmxDetails(request)
    # htmx would follow a plain redirect, and swap in a part of the login page.
    return HttpResponseClientRedirect(response.url) if htmx and not htmx.history_restore_request else response


def back_url(request: HttpRequest) -> str:
    """The form's `back` field, or else the referrer, if it is on this site. Otherwise the chat."""
    urls = (request.POST.get("back", ""), request.headers.get("Referer", ""))
    return own_url(request, *urls)


def own_url(request: HttpRequest, *urls: str) -> str:
    """The first that is on this site, or else the chat."""
    own = (url for url in urls if url_has_allowed_host_and_scheme(url, request.get_host()))
    return next(own, None) or reverse("agentenkit:chat")


def with_query(url: str, changes: Mapping[str, object]) -> str:
    """The URL with these parameters replaced. An empty value removes one."""
    path, _mark, query = url.partition("?")
    kept = [(name, value) for name, value in parse_qsl(query, keep_blank_values=True) if name not in changes]
    query = urlencode([*kept, *((name, value) for name, value in changes.items() if value)])
    return f"{path}?{query}" if query else path


def refusal_response(request: HttpRequest, refusal: Refused) -> HttpResponse:
    if is_ajax(request):
        kind = "stale" if refusal.reason == "stale_subject" else "refusal"
        headers = {HEADER: kind, "Agentenkit-Reason": quote(refusal.reason)}
        response = HttpResponse(refusal.message, "text/plain; charset=utf-8", headers=headers)
    else:
        context = {"message": refusal.message, "typed": request.POST.get("prompt"), "back": back_url(request)}
        response = render(request, "agentenkit/refused.html", context)
    response.status_code = refusal.status
    if refusal.retry_after:
        response["Retry-After"] = refusal.retry_after
    return response


def posted_text(request: HttpRequest, name: str) -> str:
    """A text field, with the CR LF that browsers send turned back into LF."""
    return request.POST.get(name, "").replace("\r\n", "\n")


def parse_int(text: str | None) -> int | None:
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 19 else None
