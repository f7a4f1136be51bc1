"""Export, erase and prune. With an `operator`, each checks their permissions and keeps to their threads."""

import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from django.apps import apps
from django.contrib.auth import get_user_model
from django.db.models import Exists, Model, OuterRef, Q, QuerySet
from django.db.models.signals import pre_delete

from agentenkit.actions import exports, oversight
from agentenkit.actions.control import stop_run
from agentenkit.actions.oversight import DELETE, Row
from agentenkit.actions.threads import remove_thread
from agentenkit.definitions.agents import registry
from agentenkit.definitions.context import User
from agentenkit.definitions.policy import MODERATE, READ_TRANSCRIPT
from agentenkit.errors import Refused
from agentenkit.models import AuditRecord, Counter, Memory, Message, Run, SentEvent, Thread, Worker
from agentenkit.models.fields import database_time
from agentenkit.models.run import ACTIVE
from agentenkit.models.thread import owner_key
from agentenkit.transitions import redactions
from agentenkit.transitions.audit import audit
from agentenkit.transitions.change import changing

BATCH = 500
DEAD_WORKER_SECONDS = 3600


def export_thread(thread_id: object, form: str, *, operator: User = None) -> Iterator[str]:
    """`form` is "json" or "markdown"."""
    thread = (
        oversight.thread_for(operator, thread_id, READ_TRANSCRIPT)
        if operator
        else Thread.objects.get(pk=str(thread_id))
    )
    pieces = exports.writer(form)(exports.thread_record(thread))
    audit("exported", operator, thread=thread)
    return pieces


def export_user(user: User, form: str, *, operator: User = None) -> Iterator[str]:
    if operator:
        oversight.require(operator, READ_TRANSCRIPT)
    threads, elsewhere, memories, records = _data_of(user, operator)
    pieces = exports.writer(form)(exports.user_record(user, threads, elsewhere, memories, records))
    audit("exported", operator, target=owner_key(user))
    return pieces


def _data_of(
    user: User, operator: User
) -> tuple[QuerySet[Thread], QuerySet[Message], QuerySet[Memory], QuerySet[AuditRecord]]:
    """Their threads, what they said in other people's, their memories, and the records of their requests."""
    threads = _within(operator, Thread.objects.filter(user=user), "pk")
    elsewhere = Message.objects.filter(sender=user, role=Message.Role.USER, redacted=False).exclude(thread__user=user)
    records = AuditRecord.objects.filter(Q(requester=str(user.pk)) | Q(thread_id__in=threads.values("pk")))
    memories = Memory.objects.filter(user=user)
    if operator and not oversight.sees_all(operator):
        # A memory outlives its thread, and belongs to a scope.
        memories = memories.filter(scope__in=set(threads.values_list("scope", flat=True)))
    return threads, _within(operator, elsewhere), memories, _within(operator, records, "thread_id")


def _within(operator: User, rows: QuerySet[Row], thread: str = "thread") -> QuerySet[Row]:
    return oversight.within(operator, rows, thread) if operator else rows


def delete_thread(operator: User, thread_id: object) -> None:
    """Unlike its user, an operator may delete a locked thread."""
    thread = oversight.thread_for(operator, thread_id, MODERATE, DELETE)
    with changing(thread.pk):
        remove_thread(thread)
        audit("deleted", operator, thread=thread)


def erase_user(user: User, *, operator: User = None) -> int:
    """Everything of theirs but the audit record's facts. The account stays. Gives the number of threads deleted."""
    if operator:
        oversight.require(operator, MODERATE, DELETE)
    threads, elsewhere, memories, records = _data_of(user, operator)
    count = 0
    # What is found through the threads goes before them, so that an erasure that was cut short can be run again.
    memories.delete()
    for thread in threads.only("pk"):
        with suppress(Refused), changing(thread.pk):
            remove_thread(thread)
            AuditRecord.objects.filter(thread_id=thread.pk).update(content={})
            count += 1
    requested = _within(operator, Run.objects.filter(user=user))
    for run in requested.filter(status__in=ACTIVE).order_by("depth"):
        with suppress(Refused):
            stop_run(run)
    for message in elsewhere:
        with suppress(Refused), changing(message.thread_id) as change:
            redactions.redact(change, message)
            Message.objects.filter(pk=message.pk).update(sender=None, client_key="")
    requested.filter(scheduled__isnull=False).delete()
    requested.update(user=None, account="", extra={})
    # A run may have made one in the meantime.
    memories.delete()
    records.update(content={})
    audit("erased", operator, target=owner_key(user))
    return count


def follow_deletions() -> None:
    """Called once every agent is known."""
    for model in _kinds_of(get_user_model()):
        pre_delete.connect(_erase_deleted_user, model)
    for subject in {get_user_model(), *(agent.subject_model for agent in registry.values() if agent.subject_model)}:
        delete_threads_with(subject)


def delete_threads_with(subject_model: type[Model]) -> None:
    """Have threads go with their subject. Not for every model at once: that would slow all the host's deletions."""
    for model in _kinds_of(subject_model):
        pre_delete.connect(_delete_threads_about, model)


def _kinds_of(model: type[Model]) -> list[type[Model]]:
    """With its proxies and children, since a signal and a subject's key name the very class that was used."""
    return [each for each in apps.get_models() if issubclass(each, model._meta.concrete_model or model)]


def _erase_deleted_user(instance: User, **kwargs: Any) -> None:
    if any(rows.exists() for rows in (*_data_of(instance, None), Run.objects.filter(user=instance))):
        erase_user(instance)


def _delete_threads_about(sender: type[Model], instance: Model, **kwargs: Any) -> None:
    keys = [f"{model._meta.label_lower}:{instance.pk}" for model in _kinds_of(sender)]
    for thread in Thread.objects.filter(subject__in=keys).exclude(subject="").only("pk"):
        with suppress(Refused):
            remove_thread(thread)


def prunable(before: datetime) -> dict[str, QuerySet[Any]]:
    """What `prune` deletes. Memories and the audit record stay."""
    active = Run.objects.filter(thread=OuterRef("pk"), status__in=ACTIVE)
    return {
        "threads": Thread.objects.filter(~Exists(active), updated_at__lt=before),
        "sent events": SentEvent.objects.filter(created_at__lt=before, delivered=True),
        "counters": Counter.objects.filter(expires__lt=time.time()),
        "workers": Worker.objects.filter(seen_at__lt=database_time(-DEAD_WORKER_SECONDS)),
    }


def prune(rows: QuerySet[Any], batch: int = BATCH) -> Iterator[int]:
    """Delete one of the sets that `prunable` gives. Yields how many each batch deleted."""
    remaining = rows.order_by("pk").values_list("pk", flat=True)
    keys = list(remaining[:batch])
    while keys:
        if rows.model is Thread:
            yield sum(_prune_thread(rows, key) for key in keys)
        else:
            yield rows.filter(pk__in=keys).delete()[0]
        keys = list(remaining.filter(pk__gt=keys[-1])[:batch])


def _prune_thread(old: QuerySet[Thread], thread_id: Any) -> bool:
    with suppress(Refused), changing(thread_id) as change:
        # Asked again under the lock: its user may just have sent a message.
        if old.filter(pk=thread_id).exists():
            change.delete_thread()
            return True
    return False
