"""Memory rows. They are kept whatever the store, so the page, export, erasure and redaction work with any store."""

import uuid

from django.db import connection
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from agentenkit.definitions.context import RunContext, User
from agentenkit.errors import Refused
from agentenkit.models import Memory, Run
from agentenkit.transitions.change import lock_thread
from agentenkit.transitions.redactions import removed_since_end
from agentenkit.utils import values

MAX_CHARS = 1000
# For one user in one scope.
MAX_MEMORIES = 500


def has_memory(user: User) -> bool:
    return user is not None and bool(user.is_authenticated)


def of(user: User) -> QuerySet[Memory]:
    """A user's memories in every scope, the newest first."""
    return Memory.objects.filter(user=user).order_by("-created_at", "pk") if has_memory(user) else Memory.objects.none()


def forget(user: User, memory_id: uuid.UUID) -> None:
    of(user).filter(pk=memory_id).delete()


def forget_all(user: User) -> None:
    of(user).delete()


def in_scope(ctx: RunContext) -> QuerySet[Memory]:
    return of(ctx.user).filter(scope=ctx.thread.scope)


def create(ctx: RunContext, text: str, *, store: str = "") -> Memory:
    """The id is derived from the text, so a retry or a repeated call makes no duplicate."""
    text = values.clean_text(" ".join(text.split()))
    if not 0 < len(text) <= MAX_CHARS:
        raise Refused(_("A memory must have 1 to %s characters.") % MAX_CHARS, reason="invalid")
    key = uuid.uuid5(uuid.NAMESPACE_OID, values.dumps([str(ctx.user.pk), ctx.thread.scope, text]))
    memory = Memory(key, user=ctx.user, scope=ctx.thread.scope, text=text, thread=ctx.thread, run=ctx.run, store=store)
    with lock_thread(ctx.thread.pk):
        # A redaction or an erasure cancels the run, but cannot stop a call that has begun.
        if Run.objects.filter(pk=ctx.run.pk, status=Run.Status.CANCELLED).exists() or removed_since_end(ctx.run.pk):
            raise Refused(_("The run was cancelled."), reason="conflict")
        # Lock the user's row, so that concurrent calls cannot exceed the limit. On SQLite the lock above does that.
        if connection.features.has_select_for_no_key_update:
            ctx.user._meta.model._base_manager.select_for_update(no_key=True).get(pk=ctx.user.pk)
        Memory.objects.bulk_create([memory], ignore_conflicts=True)
        if in_scope(ctx).count() > MAX_MEMORIES:
            raise Refused(_("The memory is full, at %s. Forget something first.") % MAX_MEMORIES, reason="too_large")
        return Memory.objects.get(pk=key)
