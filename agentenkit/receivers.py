"""Signal receivers for logins, logouts, and changes to users, pauses and attachments."""

from typing import Any

from django.conf import settings
from django.contrib.auth.signals import user_logged_in, user_logged_out
from django.db import transaction
from django.db.models.signals import post_delete, post_save
from django.dispatch import receiver
from django.http import HttpRequest

from agentenkit import actions, bus
from agentenkit.db.routers import on_primary
from agentenkit.definitions.context import User
from agentenkit.models import Attachment, Pause
from agentenkit.models.thread import owner_key
from agentenkit.transitions.change import post_on_commit
from agentenkit.web import VISITOR_KEY


@receiver(user_logged_in)
@on_primary()
def adopt_visitor_threads(request: HttpRequest | None, user: User, **kwargs: object) -> None:
    if key := getattr(request, "session", {}).pop(VISITOR_KEY, ""):
        actions.adopt_threads(key, user)
        post_on_commit(bus.Recheck(f"visitor:{key}"))


@receiver(user_logged_out)
@on_primary()
def end_connections(request: HttpRequest, user: User, **kwargs: object) -> None:
    if user is not None:
        # Django ends the session only after this signal. End it now, before open connections check it again.
        request.session.delete()
        post_on_commit(bus.Recheck(owner_key(user)))


@receiver([post_save, post_delete], sender=settings.AUTH_USER_MODEL)
def recheck_connections(instance: User, created: bool = False, update_fields: Any = None, **kwargs: object) -> None:
    if not created and update_fields != {"last_login"}:
        post_on_commit(bus.Recheck(owner_key(instance)))


@receiver([post_save, post_delete], sender=Pause)
def announce_pause(**kwargs: object) -> None:
    post_on_commit(bus.Recheck(""))


@receiver(post_delete, sender=Attachment)
def delete_file(instance: Attachment, **kwargs: object) -> None:
    transaction.on_commit(instance.delete_files, robust=True)
