"""Actions that only an operator may take. Each is audited. Cancel, retry and answer are shared with the chat."""

from collections.abc import Collection
from contextlib import nullcontext

from django.db import transaction
from django.db.models import QuerySet
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_variables

from agentenkit import access
from agentenkit.actions import hand_overs, operator_access, pausable, run_checks, text_removal
from agentenkit.db.routers import on_primary
from agentenkit.definitions.context import User
from agentenkit.definitions.policy import MODERATE, READ_TRANSCRIPT, policy
from agentenkit.errors import Refused
from agentenkit.models import AuditRecord, Message, Pause, Thread, ToolCall
from agentenkit.models.event import digest
from agentenkit.models.thread import owner_key
from agentenkit.models.tool_call import OPEN
from agentenkit.parts import Text
from agentenkit.transitions import endings, redactions, state_redaction, threads
from agentenkit.transitions.audit import audit
from agentenkit.transitions.change import Change, lock_thread
from agentenkit.transitions.hand_overs import assign
from agentenkit.utils.lazy_imports import signals_in_test_case


def set_locked(operator: User, thread_id: object, locked: bool) -> None:
    """A locked thread takes no messages, answers or changes from its user. An active run continues.

    Messages that are already queued wait until it is unlocked.
    """
    thread = operator_access.thread_for(operator, thread_id, MODERATE)

    def apply(change: Change) -> bool:
        if change.thread.locked != locked:
            threads.update(change, locked=locked)
            audit("locked" if locked else "unlocked", operator, thread=thread)
            change.defer(endings.start_next)
        return change.thread.unanswered and not change.thread.handed_over

    if locked:
        with lock_thread(thread.pk) as change:
            apply(change)
    else:
        # What was unanswered when a locked thread was handed back is answered now.
        hand_overs.resume_after(thread.pk, apply)


@on_primary()
def reply(operator: User, thread_id: object, text: str, *, key: str = "") -> Message:
    """Reply instead of the agent, and take the thread if it is in the queue. The same `key` and text count once."""
    thread = operator_access.thread_for(operator, thread_id, MODERATE)
    message = Message.of([Text(run_checks.checked_text(text))], role=Message.Role.OPERATOR, sender=operator)
    message.client_key = key and f"{owner_key(operator)} {digest(thread.pk, key, text)}"
    name = policy().operator_name(operator)
    with signals_in_test_case(), lock_thread(thread.pk) as change:
        if key and (sent := thread.messages.filter(client_key=message.client_key).first()):
            return sent
        if change.thread.handed_over and change.thread.operator_id is None:
            assign(change, operator, name)
        threads.append(change, message)
        threads.update(change, unanswered=False, hand_back_at=None)
        audit("replied", operator, thread=thread, target=message.pk)
    return message


@sensitive_variables()
def redact(
    operator: User, thread_id: object, message_id: object, *, restore_state: bool = False, texts: Collection[str] = ()
) -> None:
    """`restore_state` also undoes the state's changes since then, and `texts` are removed from the whole thread."""
    thread = operator_access.thread_for(operator, thread_id, MODERATE, READ_TRANSCRIPT)
    with transaction.atomic() if texts else nullcontext():
        if texts:
            text_removal.remove_text(operator, thread.pk, *texts)
        with lock_thread(thread.pk) as change:
            message = Message.objects.filter(thread=thread, pk=access.as_uuid(message_id)).first()
            if message is None:
                raise access.not_found()
            if message.redacted:
                raise Refused(_("This message has already been redacted."), reason="conflict")
            redactions.redact(change, message)
            if restore_state:
                state_redaction.restore(change, message)
            audit("redacted", operator, thread=thread, run=message.run, target=message.pk)


def with_removable_content(records: QuerySet[AuditRecord]) -> QuerySet[AuditRecord]:
    """An open call's records keep their content, which tells what its approvers were shown."""
    return records.exclude(content={}).exclude(call_id__in=ToolCall.objects.filter(status__in=OPEN).values("pk"))


def clear_audit_content(operator: User, records: QuerySet[AuditRecord]) -> int:
    """Returns the number of records whose content was removed."""
    operator_access.require(operator, MODERATE, operator_access.DELETE)
    records = with_removable_content(operator_access.within(operator, records, "thread_id"))
    count = 0
    for thread_id in set(records.values_list("thread_id", flat=True)):
        with transaction.atomic():
            count += records.filter(thread_id=thread_id).update(content={})
            audit("cleared", operator, thread=Thread(pk=thread_id) if thread_id else None)
    return count


def can_pause(operator: User) -> bool:
    """A pause applies to the whole site, so the operator of one tenant may not set it."""
    return access.is_operator(operator) and operator_access.sees_all(operator)


def set_paused(operator: User, kind: str, name: str, paused: bool) -> None:
    if not can_pause(operator):
        raise access.forbidden()
    # What was removed from the code can still be resumed.
    if (kind, name) not in Pause.objects.values_list("kind", "name"):
        pausable.check(kind, name)
    with transaction.atomic():
        if paused:
            # SQLite needs the transaction to begin with a write. The unique constraint handles concurrent clicks.
            Pause.objects.filter(kind=kind, name=name).update(name=name)
            changed = Pause.objects.get_or_create(kind=kind, name=name)[1]
        else:
            changed = Pause.objects.filter(kind=kind, name=name).delete()[0] > 0
        if changed:
            audit("paused" if paused else "resumed", operator, target=f"{kind} {name}")
