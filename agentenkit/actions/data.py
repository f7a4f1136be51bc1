"""Export and erase. With an `operator`, each checks their permissions and keeps to their threads."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from django.apps import apps
from django.contrib.auth import get_user_model
from django.db.models import Model, Q, QuerySet
from django.db.models.base import ModelBase
from django.db.models.signals import pre_delete

from agentenkit.actions import exports, oversight
from agentenkit.actions.control import stop_run
from agentenkit.actions.oversight import DELETE, Row
from agentenkit.actions.threads import remove_thread
from agentenkit.definitions.agents import registry
from agentenkit.definitions.context import User
from agentenkit.definitions.policy import MODERATE, READ_TRANSCRIPT
from agentenkit.errors import Refused
from agentenkit.models import AuditRecord, Memory, Message, Run, Thread
from agentenkit.models.run import ACTIVE
from agentenkit.models.thread import owner_key
from agentenkit.transitions import redactions
from agentenkit.transitions.audit import audit
from agentenkit.transitions.change import changing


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
    for subject in {get_user_model(), *(agent.subject_model for agent in registry.values())}:
        # Anything else is for the system checks, which come later.
        if isinstance(subject, ModelBase):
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
