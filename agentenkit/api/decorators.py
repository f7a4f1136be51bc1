"""What every route does around its view: CORS, the method, the caller, and refusals as JSON."""

import logging
from collections.abc import Callable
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
from agentenkit.api.authentication import identify
from agentenkit.conf import config
from agentenkit.errors import Refused

logger = logging.getLogger(__name__)

View = Callable[..., HttpResponseBase]

# Refusals that only HTTP has.
STATUS = {"unauthenticated": 401, "method": 405, "unavailable": 503}
PREFLIGHT_SECONDS = 600


def endpoint(*methods: str, flag: str = "") -> Callable[[View], View]:
    """The view takes the request and its `Caller`. `flag` names the field that is false in a refusal."""
    allowed = ", ".join(methods)

    def decorate(view: View) -> View:
        def answer(request: HttpRequest, **parameters: Any) -> HttpResponseBase:
            if request.method == "OPTIONS":
                return HttpResponse(status=204)
            if request.method not in methods:
                raise Refused(_("This route takes only %s.") % allowed, reason="method")
            try:
                return view(request, identify(request), **parameters)
            except Error as error:
                if not db.is_transient(error):
                    raise
                logger.warning("A request found the database away: %s", error)
                message = _("The service is not available just now. Please try again.")
                raise Refused(message, reason="unavailable", retry_after=1) from None

        @wraps(view)
        def route(request: HttpRequest, **parameters: Any) -> HttpResponseBase:
            web.spare_session_cookie(request)
            try:
                response = answer(request, **parameters)
            except Refused as refused:
                response = _refusal(refused, flag)
            if request.method not in methods:
                response["Allow"] = allowed
            response.setdefault("Cache-Control", "no-store")
            _share_across_origins(request, response, allowed)
            return response

        # `identify` makes the CSRF check, and the policy says who must be logged in.
        return csrf_exempt(login_not_required(transaction.non_atomic_requests(web.reads_primary(route))))

    return decorate


def _refusal(refused: Refused, flag: str) -> JsonResponse:
    body: dict[str, Any] = {flag: False} if flag else {}
    body |= {"error": refused.message, "reason": refused.reason}
    headers = {"WWW-Authenticate": "Bearer"} if refused.reason == "unauthenticated" else {}
    if refused.fields:
        body["fields"] = refused.fields
    if refused.retry_after is not None:
        body["retryAfterSeconds"] = refused.retry_after
        headers["Retry-After"] = str(refused.retry_after)
    return JsonResponse(body, status=STATUS.get(refused.reason, refused.status), headers=headers)


def _share_across_origins(request: HttpRequest, response: HttpResponseBase, methods: str) -> None:
    if config().cors_origins:
        patch_vary_headers(response, ["Origin"])
    if (origin := request.headers.get("Origin")) not in config().cors_origins:
        return
    response["Access-Control-Allow-Origin"] = origin
    response["Access-Control-Expose-Headers"] = "Retry-After, X-CSRFToken"
    # An origin that is merely listed may use tokens. To act with people's cookies takes Django's own trust.
    if origin in settings.CSRF_TRUSTED_ORIGINS:
        response["Access-Control-Allow-Credentials"] = "true"
    if request.method == "OPTIONS":
        response["Access-Control-Allow-Methods"] = methods
        response["Access-Control-Allow-Headers"] = request.headers.get("Access-Control-Request-Headers", "")
        response["Access-Control-Max-Age"] = PREFLIGHT_SECONDS
