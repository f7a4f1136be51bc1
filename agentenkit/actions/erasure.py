"""Finding and erasing what is stored about a user."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.db.models import Q, QuerySet

from agentenkit.actions import ledger, operator_access
from agentenkit.actions.operator_access import DELETE, Row
from agentenkit.actions.threads import remove_thread
from agentenkit.definitions import copies
from agentenkit.definitions.context import User
from agentenkit.definitions.policy import MODERATE
from agentenkit.errors import Refused
from agentenkit.models import AuditRecord, Feedback, LedgerEntry, Memory, Message, Run, SentEvent, Thread, ToolCall
from agentenkit.models.audit import TYPED, DeletedThread
from agentenkit.models.thread import owner_key
from agentenkit.transitions import redactions
from agentenkit.transitions.audit import audit
from agentenkit.transitions.change import lock_thread


@dataclass(frozen=True)
class UserData:
    threads: QuerySet[Thread]
    deleted_threads: QuerySet[DeletedThread]
    # In other people's threads.
    messages: QuerySet[Message]
    runs: QuerySet[Run]
    feedback: QuerySet[Feedback]
    memories: QuerySet[Memory]
    # The audit records of their requests and their threads.
    records: QuerySet[AuditRecord]
    # The calls that they answered or rejected, and the audit records of that.
    answered_calls: QuerySet[ToolCall]
    answers: QuerySet[AuditRecord]


def data_of(user: User, operator: User = None) -> UserData:
    """With an `operator`, only what that operator may see."""
    threads = _within(operator, Thread.objects.filter(user=user), "pk")
    deleted, memories = DeletedThread.objects.filter(user=str(user.pk)), Memory.objects.filter(user=user)
    records = AuditRecord.objects.all()
    if operator and not operator_access.sees_all(operator):
        # These rows may have no thread, so access goes by their scope.
        scopes = operator_access.moderated_scopes(operator, {row.scope for rows in (deleted, memories) for row in rows})
        deleted = deleted.filter(scope__in=scopes)
        memories = memories.filter(scope__in={*scopes, *threads.values_list("scope", flat=True)})
        records = _within(operator, records, "thread_id") | records.filter(thread_id__in=deleted.values("thread_id"))
    owned = Q(thread_id__in=threads.values("pk")) | Q(thread_id__in=deleted.filter(is_owner=True).values("thread_id"))
    status = ToolCall.Status
    typed = Q(status__in=[status.DENIED, status.UNKNOWN]) | Q(status=status.DONE, reason=ToolCall.Reason.QUESTION)
    messages = Message.objects.filter(sender=user, role=Message.Role.USER).exclude(thread__user=user)
    return UserData(
        threads=threads,
        deleted_threads=deleted,
        messages=_within(operator, messages),
        runs=_within(operator, Run.objects.filter(user=user).exclude(thread__user=user)),
        feedback=_within(operator, Feedback.objects.filter(rater=owner_key(user)).exclude(thread__user=user)),
        memories=memories,
        records=records.filter(requester=str(user.pk)) | AuditRecord.objects.filter(owned),
        answered_calls=_within(operator, ToolCall.objects.filter(typed, decided_by=user)),
        answers=records.filter(actor=str(user.pk), action__in=TYPED),
    )


def _within(operator: User, rows: QuerySet[Row], thread: str = "thread") -> QuerySet[Row]:
    return operator_access.within(operator, rows, thread) if operator else rows


def has_data(user: User, operator: User = None) -> bool:
    entries = ledger.entries(operator) if operator else LedgerEntry.objects.all()
    found = [*vars(data_of(user, operator)).values(), entries.filter(Q(user=user) | Q(thread_user=user))]
    return any(rows.exists() for rows in [*found, *_copies_of(user, operator)])


def _copies_of(user: User, operator: User) -> list[QuerySet[Any]]:
    return [each.of_user(user, operator) for each in copies.registered.values()]


def erase_user(user: User, *, operator: User = None) -> int:
    """Erase their content, but not the account or who did what and when. Returns the number of threads deleted."""
    if operator:
        operator_access.require(operator, MODERATE, DELETE)
    data, deleted = data_of(user, operator), []
    # Rows that are found through others go first, so that an erasure that was cut short can be run again.
    for rows in _copies_of(user, operator):
        rows.delete()
    data.memories.delete()
    data.records.update(content={})
    for record in data.answers.exclude(content={}):
        record.content.pop(TYPED[record.action], None)
        data.answers.filter(pk=record.pk).exclude(content={}).update(content=record.content)
    _erase_deleted(data.deleted_threads)
    for thread in data.threads.only("pk"):
        with suppress(Refused), lock_thread(thread.pk):
            remove_thread(thread)
            _erase_deleted(DeletedThread.objects.filter(thread_id=thread.pk, user=str(user.pk)))
            deleted.append(thread.pk)
    for thread_id in {*data.messages.values_list("thread", flat=True), *data.runs.values_list("thread", flat=True)}:
        with suppress(Refused), lock_thread(thread_id) as change:
            redactions.erase_turns(change, user)
    for thread_id in set(data.answered_calls.values_list("thread", flat=True)):
        with suppress(Refused), lock_thread(thread_id) as change:
            redactions.erase_answers(change, data.answered_calls)
    for thread_id in set(data.feedback.values_list("thread", flat=True)):
        with suppress(Refused), lock_thread(thread_id) as change:
            redactions.erase_feedback(change, data.feedback)
    # A run may have made more in the meantime.
    data.memories.delete()
    data.records.update(content={})
    ledger.forget_user(user, operator=operator, thread_ids=deleted)
    audit("erased", operator, target=owner_key(user))
    return len(deleted)


def _erase_deleted(threads: QuerySet[DeletedThread]) -> None:
    for thread in threads:
        redactions.blank_events(SentEvent.objects.filter(key__in=thread.event_keys))
        if thread.is_owner:
            AuditRecord.objects.filter(thread_id=thread.thread_id).update(content={})
        thread.delete()
