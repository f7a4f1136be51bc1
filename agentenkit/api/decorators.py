"""The decorator of every API view: CORS, allowed methods, authentication, and refusals as JSON."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.db import Error, transaction
from django.http import HttpRequest, HttpResponse, HttpResponseBase, JsonResponse
from django.utils.cache import patch_vary_headers
from django.utils.translation import gettext as _
from django.views.decorators.csrf import csrf_exempt

from agentenkit import db, web
from agentenkit.api.authentication import Caller, identify
from agentenkit.conf import config
from agentenkit.errors import Refused

logger = logging.getLogger(__name__)

View = Callable[..., HttpResponseBase]

# Status codes for the refusal reasons that only the API raises.
STATUS = {"unauthenticated": 401, "method": 405, "unavailable": 503}
PREFLIGHT_SECONDS = 600


def endpoint(
    *methods: str, success_field: str = "", identify: Callable[[HttpRequest], Caller] = identify
) -> Callable[[View], View]:
    """The view takes the request and its `Caller`. A refusal's JSON has `success_field` set to false."""
    allowed = ", ".join(methods)

    def decorate(view: View) -> View:
        def call_view(request: HttpRequest, **parameters: Any) -> HttpResponseBase:
            if request.method == "OPTIONS":
                return HttpResponse(status=204)
            if request.method not in methods:
                raise Refused(_("This route takes only %s.") % allowed, reason="method")
            with refuse_if_database_is_away():
                return view(request, identify(request), **parameters)

        @wraps(view)
        def wrapper(request: HttpRequest, **parameters: Any) -> HttpResponseBase:
            web.keep_session_cookie(request)
            try:
                response = call_view(request, **parameters)
            except Refused as refused:
                response = _refusal(refused, success_field)
            if request.method not in methods:
                response["Allow"] = allowed
            response.setdefault("Cache-Control", "no-store")
            _add_cors_headers(request, response, allowed)
            return response

        # `identify` makes the CSRF check, and the policy says who must be logged in.
        return csrf_exempt(login_not_required(transaction.non_atomic_requests(web.view_on_primary(wrapper))))

    return decorate


@contextmanager
def refuse_if_database_is_away() -> Iterator[None]:
    try:
        yield
    except Error as error:
        if not db.is_transient(error):
            raise
        logger.warning("A request could not reach the database: %s", error)
        message = _("The service is not available just now. Please try again.")
        raise Refused(message, reason="unavailable", retry_after=1) from None


def _refusal(refused: Refused, success_field: str) -> JsonResponse:
    body: dict[str, Any] = {success_field: False} if success_field else {}
    body |= {"error": refused.message, "reason": refused.reason}
    headers = {"WWW-Authenticate": "Bearer"} if refused.reason == "unauthenticated" else {}
    if refused.fields:
        body["fields"] = refused.fields
    if refused.retry_after is not None:
        body["retryAfterSeconds"] = refused.retry_after
        headers["Retry-After"] = str(refused.retry_after)
    return JsonResponse(body, status=STATUS.get(refused.reason, refused.status), headers=headers)


def _add_cors_headers(request: HttpRequest, response: HttpResponseBase, methods: str) -> None:
    if config().cors_origins:
        patch_vary_headers(response, ["Origin"])
    if (origin := request.headers.get("Origin")) not in config().cors_origins:
        return
    response["Access-Control-Allow-Origin"] = origin
    response["Access-Control-Expose-Headers"] = "Retry-After, WWW-Authenticate, X-CSRFToken"
    # Any origin in CORS_ORIGINS may use tokens. To send cookies, it must also be in CSRF_TRUSTED_ORIGINS.
    if origin in settings.CSRF_TRUSTED_ORIGINS:
        response["Access-Control-Allow-Credentials"] = "true"
    if request.method == "OPTIONS":
        response["Access-Control-Allow-Methods"] = methods
        response["Access-Control-Allow-Headers"] = request.headers.get("Access-Control-Request-Headers", "")
        response["Access-Control-Max-Age"] = PREFLIGHT_SECONDS
