"""Signed tokens that name an agent and the subject of a new thread."""

import hashlib
from datetime import timedelta
from typing import Any

from django.core import signing
from django.http import HttpRequest
from django.middleware.csrf import get_token
from django.utils.translation import gettext as _

from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.models.thread import load_subject, owner_key, subject_key
from agentenkit.web.users import user_of

SUBJECT_SALT = "agentenkit.subject"
SUBJECT_MAX_AGE = timedelta(hours=12)


def sign_subject(agent: str, subject: Any, user: User = None, *, request: HttpRequest | None = None) -> str:
    """A token with which to start threads about `subject`, for `SUBJECT_MAX_AGE`.

    Only `user` can use it, or the sender of `request`, who may be a visitor. With neither, anyone who has it can.
    """
    owner = ""
    if request is not None:
        # Makes sure that the browser gets a CSRF cookie.
        get_token(request)
        owner = _owner_hashes(user_of(request), request)[0]
    elif user is not None:
        if not (owners := _owner_hashes(user)):
            raise ValueError("A token cannot be bound to an anonymous user. For a visitor, pass request= instead.")
        owner = owners[0]
    return signing.dumps([agent, subject_key(subject), owner], salt=SUBJECT_SALT)


def read_subject(request: HttpRequest, user: User, token: str) -> tuple[str, Any]:
    """The agent's name and the subject, if any, that a token was signed for. `user` is who sent the request."""
    try:
        agent, key, owner = signing.loads(token, salt=SUBJECT_SALT, max_age=SUBJECT_MAX_AGE)
    except signing.SignatureExpired:
        raise _stale_subject() from None
    except (signing.BadSignature, ValueError):
        raise Refused(_("The subject's token is not valid. Reload the page."), reason="invalid") from None
    if owner and owner not in _owner_hashes(user, request):
        raise _stale_subject()
    subject = load_subject(key)
    if key and subject is None:
        raise Refused(_("What this conversation is about no longer exists."), reason="not_found")
    return agent, subject


def _owner_hashes(user: User, request: HttpRequest | None = None) -> list[str]:
    """The identities that this person's token may be bound to, best first. Hashed, since anyone can decode a token."""
    names = [owner_key(user)] if user.is_authenticated or getattr(user, "key", "") else []
    # Before their first message, a visitor has no session. Their CSRF secret lasts until they log in.
    if request and not user.is_authenticated and (secret := request.META.get("CSRF_COOKIE")):
        names.append(f"browser:{secret}")
    return [hashlib.sha256(f"{SUBJECT_SALT} {name}".encode()).hexdigest()[:32] for name in names]


def _stale_subject() -> Refused:
    return Refused(_("This page has expired, or was made for someone else. Reload it."), reason="stale_subject")
