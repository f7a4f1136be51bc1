"""The request that a `ModelAdmin` gets in place of a browser's."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.contrib.messages.middleware import MessageMiddleware
from django.contrib.sessions.backends.signed_cookies import SessionStore
from django.http import HttpRequest, HttpResponse
from django.urls import Resolver404, get_script_prefix, resolve
from django.utils import translation

# Django itself asks whether a request has these.
OPTIONAL = {"urlconf", "csrf_processing_done", "sensitive_post_parameters", "exception_reporter_filter"}


class MissingRequestAttribute(Exception):
    """Not an `AttributeError`, so that `getattr(request, "tenant", None)` cannot end in every tenant's rows."""


class AdminRequest(HttpRequest):
    """No middleware has seen it. Its session is empty, and is never stored."""

    def __init__(self, user: Any, site_name: str, path: str, method: str) -> None:
        super().__init__()
        self.user, self.current_app, self.method = user, site_name, method
        self.path, self.path_info = path, "/" + path.removeprefix(get_script_prefix())
        self.session, self.LANGUAGE_CODE = SessionStore(), translation.get_language() or settings.LANGUAGE_CODE
        site = urlsplit(getattr(settings, "AGENTENKIT", {}).get("SITE_URL") or "http://localhost")
        self.site_scheme, self.META["HTTP_HOST"] = site.scheme, site.netloc
        with suppress(Resolver404):
            self.resolver_match = resolve(self.path_info)
        MessageMiddleware(lambda request: HttpResponse()).process_request(self)

    @property
    def scheme(self) -> str:
        return str(self.site_scheme)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in OPTIONAL:
            raise AttributeError(name)
        raise MissingRequestAttribute(f"The admin reads request.{name}. Set it in AdminAccess.prepare_request().")
