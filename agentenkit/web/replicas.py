"""Sends a request's reads to the primary database, including the read of `request.user`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, TypeVar, cast

from django.contrib import auth
from django.contrib.auth.models import AnonymousUser
from django.db import DEFAULT_DB_ALIAS
from django.http import HttpRequest
from django.template.response import SimpleTemplateResponse
from django.utils.functional import SimpleLazyObject

from agentenkit.db import routers
from agentenkit.definitions.context import User
from agentenkit.web.users import load_session_user

View = TypeVar("View", bound=Callable[..., Any])


@contextmanager
def request_on_primary(request: HttpRequest) -> Iterator[None]:
    """Like `routers.on_primary`, but also reloads `request.user` if it may have come from a replica."""
    if routers.host_routers() and not hasattr(request, "agentenkit_on_primary"):
        request.agentenkit_on_primary = True  # type: ignore[attr-defined]
        request.user = SimpleLazyObject(partial(_user_on_primary, request, request.user))  # type: ignore[assignment]
    with routers.on_primary():
        yield


def view_on_primary(view: View) -> View:
    """Apply `request_on_primary` to a view, and render its template on the primary too."""

    @wraps(view)
    def wrapper(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        with request_on_primary(request):
            response = view(request, *args, **kwargs)
        if isinstance(response, SimpleTemplateResponse):
            response.render = routers.on_primary()(response.render)  # type: ignore[method-assign]
        return response

    return cast("View", wrapper)


@routers.on_primary()
def _user_on_primary(request: HttpRequest, user: User) -> User:
    """The host's middleware or view may already have read the session and the user, from a replica."""
    session = getattr(request, "session", None)
    read_before = session is not None and session.accessed
    if not user.is_authenticated or not (read_before or user._state.db != DEFAULT_DB_ALIAS):
        return user
    if session is not None and auth.SESSION_KEY in session and not session.modified:
        user = load_session_user(session.session_key)
    else:
        user = auth.get_user_model()._base_manager.filter(pk=user.pk).first()
    return user if user and user.is_active else AnonymousUser()
