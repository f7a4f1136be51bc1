"""What the page's views have in common."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any
from urllib.parse import parse_qsl, urlencode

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
from agentenkit.errors import Refused

View = Callable[..., HttpResponse]

# On a request, it says that the page's script asks, and in which language. On a response, that we answer, and not
# a proxy or a login page.
HEADER = "Agentenkit"


def view(method: str) -> Callable[[View], View]:
    """A view that leaves access to the policy and transactions to the actions, and shows a refusal."""

    def decorate(function: View) -> View:
        @wraps(function)
        def wrapper(request: HttpRequest, **kwargs: Any) -> HttpResponse:
            if scripted := is_scripted(request):
                web.spare_session_cookie(request)
            with translation.override(language(request.headers.get(HEADER))):
                try:
                    response = function(request, **kwargs)
                except Refused as refusal:
                    response = refused(request, refusal)
            if scripted:
                response.setdefault(HEADER, "fragments")
            return response

        methods = ["GET", "HEAD"] if method == "GET" else [method]
        checked = require_http_methods(methods)(csrf_protect(wrapper))
        return transaction.non_atomic_requests(login_not_required(never_cache(web.reads_primary(checked))))

    return decorate


def language(asked: str | None) -> str | None:
    """That of the host's page, which the middleware may not choose for our URLs."""
    try:
        return translation.get_supported_language_variant(asked or "")
    except LookupError:
        return translation.get_language()


def is_scripted(request: HttpRequest) -> bool:
    return HEADER in request.headers or bool(HtmxDetails(request))


def not_a_poll(request: HttpRequest) -> HttpResponse:
    """It may be a socket's handshake, which a WSGI server or a proxy passed on as a plain request."""
    return HttpResponse(status=426 if "Sec-WebSocket-Key" in request.headers else 400)


def fragments(*html: str, status: int = 200) -> HttpResponse:
    return HttpResponse("".join(html), status=status)


def done(request: HttpRequest, query: str | None = None) -> HttpResponse:
    """Answer a form. The script hears the outcome from the feed; without it, go back, or to the chat's `query`."""
    if is_scripted(request):
        return fragments()
    back, chat = came_from(request), reverse("agentenkit:chat")
    if query is not None and back.partition("?")[0] in (chat, request.build_absolute_uri(chat)):
        back = f"{chat}?{query}"
    return HttpResponseRedirect(back, status=303)


def login_redirect(request: HttpRequest) -> HttpResponse:
    response, htmx = redirect_to_login(request.get_full_path()), HtmxDetails(request)
    # htmx would follow a plain redirect, and swap in a part of the login page.
    return HttpResponseClientRedirect(response.url) if htmx and not htmx.history_restore_request else response


def came_from(request: HttpRequest) -> str:
    url = request.headers.get("Referer", "")
    return url if url_has_allowed_host_and_scheme(url, request.get_host()) else reverse("agentenkit:chat")


def with_query(url: str, changes: Mapping[str, object]) -> str:
    """The URL with these parameters replaced. An empty value removes one."""
    path, _mark, query = url.partition("?")
    kept = [(name, value) for name, value in parse_qsl(query, keep_blank_values=True) if name not in changes]
    query = urlencode([*kept, *((name, value) for name, value in changes.items() if value)])
    return f"{path}?{query}" if query else path


def refused(request: HttpRequest, refusal: Refused) -> HttpResponse:
    if is_scripted(request):
        kind = "stale" if refusal.reason == "stale_subject" else "refusal"
        response = HttpResponse(refusal.message, "text/plain; charset=utf-8", headers={HEADER: kind})
    else:
        context = {"message": refusal.message, "typed": request.POST.get("prompt"), "back": came_from(request)}
        response = render(request, "agentenkit/refused.html", context)
    response.status_code = refusal.status
    if refusal.retry_after:
        response["Retry-After"] = refusal.retry_after
    return response


def typed(request: HttpRequest, name: str) -> str:
    """A text field as it was typed: browsers send its line breaks as CR LF."""
    return request.POST.get(name, "").replace("\r\n", "\n")


def number(text: str | None) -> int | None:
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 19 else None
