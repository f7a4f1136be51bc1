"""Export and erase. With an `operator`, each checks their permissions and is limited to their threads."""

from collections.abc import Iterator

from agentenkit.actions import exports, operator_access
from agentenkit.actions.cascades import delete_threads_with
from agentenkit.actions.erasure import erase_user
from agentenkit.actions.operator_access import DELETE
from agentenkit.actions.threads import remove_thread
from agentenkit.definitions.context import User
from agentenkit.definitions.policy import MODERATE, READ_TRANSCRIPT
from agentenkit.models import Thread
from agentenkit.models.thread import owner_key
from agentenkit.transitions.audit import audit
from agentenkit.transitions.change import lock_thread

__all__ = ["delete_thread", "delete_threads_with", "erase_user", "export_thread", "export_user"]


def export_thread(thread_id: object, form: str, *, operator: User = None) -> Iterator[str]:
    """`form` is "json" or "markdown"."""
    thread = (
        operator_access.thread_for(operator, thread_id, READ_TRANSCRIPT)
        if operator
        else Thread.objects.get(pk=str(thread_id))
    )
    audit("exported", operator, thread=thread)
    return exports.WRITERS[form](exports.thread_record(thread))


def export_user(user: User, form: str, *, operator: User = None) -> Iterator[str]:
    if operator:
        operator_access.require(operator, READ_TRANSCRIPT)
    audit("exported", operator, target=owner_key(user))
    return exports.WRITERS[form](exports.user_record(user, operator))


def delete_thread(operator: User, thread_id: object) -> None:
    """Unlike its user, an operator may delete a locked thread."""
    thread = operator_access.thread_for(operator, thread_id, MODERATE, DELETE)
    with lock_thread(thread.pk):
        remove_thread(thread)
        audit("deleted", operator, thread=thread)
