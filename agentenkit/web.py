"""What the page, the JSON API and AG-UI all need of a request: who sends it, about what, and a file in reply."""

import hashlib
import ipaddress
import logging
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from datetime import timedelta
from functools import partial, wraps
from importlib import import_module
from itertools import islice
from typing import Any, TypeVar, cast

from django.conf import settings
from django.contrib import auth
from django.contrib.auth.models import AnonymousUser
from django.core import signing
from django.db import DEFAULT_DB_ALIAS
from django.http import HttpRequest, HttpResponse
from django.middleware.csrf import get_token
from django.template.response import SimpleTemplateResponse
from django.utils.functional import SimpleLazyObject
from django.utils.http import content_disposition_header
from django.utils.translation import gettext as _

from agentenkit import access, actions, database, routers, values
from agentenkit.conf import config
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.models.thread import load_subject, owner_key, subject_key

logger = logging.getLogger(__name__)

T = TypeVar("T")
View = TypeVar("View", bound=Callable[..., Any])

VISITOR_KEY = "agentenkit_visitor"
SUBJECT_SALT = "agentenkit.subject"
SUBJECT_MAX_AGE = timedelta(hours=12)
# A string with no escaped quote, a number or a word, or the start of an array or object.
JSON_VALUE = re.compile(r'"[^"]*"?|[\w.+-]+|[\[{]')


@contextmanager
def reading_primary(request: HttpRequest) -> Iterator[None]:
    """Under a host's router, no read inside goes to a replica, nor did that of the request's user."""
    if routers.hosts_routers() and not hasattr(request, "agentenkit_on_primary"):
        request.agentenkit_on_primary = True  # type: ignore[attr-defined]
        request.user = SimpleLazyObject(partial(_user_on_primary, request, request.user))  # type: ignore[assignment]
    with routers.on_primary():
        yield


def reads_primary(view: View) -> View:
    """`reading_primary` for a view, and for its template."""

    @wraps(view)
    def wrapper(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        with reading_primary(request):
            response = view(request, *args, **kwargs)
        if isinstance(response, SimpleTemplateResponse):
            response.render = routers.on_primary()(response.render)  # type: ignore[method-assign]
        return response

    return cast("View", wrapper)


@routers.on_primary()
def _user_on_primary(request: HttpRequest, user: User) -> User:
    """The host's middleware or view may already have read the session and the user, from a replica."""
    session = request.session
    read_before = session.accessed
    if not user.is_authenticated or not (read_before or user._state.db != DEFAULT_DB_ALIAS):
        return user
    if auth.SESSION_KEY in session and not session.modified:
        user = session_reader(session.session_key)()
    else:
        user = auth.get_user_model()._base_manager.filter(pk=user.pk).first()
    return user if user and user.is_active else AnonymousUser()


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


def sign_subject(agent: str, subject: Any, user: User = None, *, request: HttpRequest | None = None) -> str:
    """A token with which to start threads about `subject`, for `SUBJECT_MAX_AGE`.

    It serves only `user`, or the sender of `request`, who may be a visitor. With neither, it serves whoever has it.
    """
    holder = ""
    if request is not None:
        # Makes sure that the browser gets a CSRF cookie.
        get_token(request)
        holder = _holders(user_of(request), request)[0]
    elif user is not None:
        if not (holders := _holders(user)):
            raise ValueError("A token cannot be bound to an anonymous user. For a visitor, pass request= instead.")
        holder = holders[0]
    return signing.dumps([agent, subject_key(subject), holder], salt=SUBJECT_SALT)


def read_subject(request: HttpRequest, user: User, token: str) -> tuple[str, Any]:
    """The agent's name and the subject, if any, that a token was signed for. `user` is who sent the request."""
    try:
        agent, key, holder = signing.loads(token, salt=SUBJECT_SALT, max_age=SUBJECT_MAX_AGE)
    except signing.SignatureExpired:
        raise _stale_subject() from None
    except (signing.BadSignature, ValueError):
        raise Refused(_("The subject's token is not valid. Reload the page."), reason="invalid") from None
    if holder and holder not in _holders(user, request):
        raise _stale_subject()
    subject = load_subject(key)
    if key and subject is None:
        raise Refused(_("What this conversation is about no longer exists."), reason="not_found")
    return agent, subject


def _holders(user: User, request: HttpRequest | None = None) -> list[str]:
    """What a token for this person may be bound to, best first. Hashed, since anyone can decode a token."""
    names = [owner_key(user)] if user.is_authenticated or getattr(user, "key", "") else []
    # Before their first message, a visitor has no session. Their CSRF secret lasts until they log in.
    if request and not user.is_authenticated and (secret := request.META.get("CSRF_COOKIE")):
        names.append(f"browser:{secret}")
    return [hashlib.sha256(f"{SUBJECT_SALT} {name}".encode()).hexdigest()[:32] for name in names]


def _stale_subject() -> Refused:
    return Refused(_("This page has expired, or was made for someone else. Reload it."), reason="stale_subject")


def load_json(text: str, *, room: int = 0) -> Any:
    """Its values are counted first, since small ones take many times their size in memory. `room` allows more."""
    limit = config().max_json_bytes + room
    found = JSON_VALUE.finditer(text.replace("\\\\", "").replace('\\"', ""))
    if len(text) > limit and next(islice(found, limit, None), None):
        raise Refused(_("The JSON may have %s values and keys at most.") % limit, reason="too_large")
    return values.loads(text)


def if_it_works(look_up: Callable[[], T]) -> T | None:
    """For a card's form, which runs the host's code or asks an MCP server. Without it, the card can be rejected."""
    try:
        return look_up()
    except Exception as error:
        if database.is_transient(error):
            raise
        logger.exception("A card is shown without its form.")
        return None


def attachment_response(user: User, attachment_id: object) -> HttpResponse:
    """Only images show in place. Whatever a file holds, the browser runs none of it as this site."""
    found = actions.open_attachment(user, attachment_id)
    try:
        # Read whole, since ASGI would buffer a FileResponse too. MAX_UPLOAD_BYTES bounds it.
        with found.file.open("rb") as file:
            content = file.read()
    except FileNotFoundError:
        raise access.not_found() from None
    download = not found.media_type.startswith("image/")
    headers = {
        "Content-Type": found.media_type + "; charset=utf-8" * found.media_type.startswith("text/"),
        "Content-Disposition": content_disposition_header(download, found.name) or "inline",
        "Content-Security-Policy": "default-src 'none'; sandbox",
        "Cross-Origin-Resource-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }
    return HttpResponse(content, headers=headers)
