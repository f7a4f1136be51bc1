"""Finding and erasing what is stored about a user."""

from contextlib import suppress

from django.db.models import Q, QuerySet

from agentenkit.actions import oversight
from agentenkit.actions.control import stop_run
from agentenkit.actions.oversight import DELETE, Row
from agentenkit.actions.threads import remove_thread
from agentenkit.definitions.context import User
from agentenkit.definitions.policy import MODERATE
from agentenkit.errors import Refused
from agentenkit.models import AuditRecord, Memory, Message, Run, Thread
from agentenkit.models.run import ACTIVE
from agentenkit.models.thread import owner_key
from agentenkit.transitions import redactions
from agentenkit.transitions.audit import audit
from agentenkit.transitions.change import changing


def data_of(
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


def has_data(user: User) -> bool:
    return any(rows.exists() for rows in (*data_of(user, None), Run.objects.filter(user=user)))


def erase_user(user: User, *, operator: User = None) -> int:
    """Everything of theirs but the audit record's facts. The account stays. Gives the number of threads deleted."""
    if operator:
        oversight.require(operator, MODERATE, DELETE)
    threads, elsewhere, memories, records = data_of(user, operator)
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
