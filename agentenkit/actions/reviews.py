"""The operators' queue of threads that are worth reading."""

from django.db.models import F, QuerySet

from agentenkit.actions import operator_access
from agentenkit.definitions.context import User
from agentenkit.definitions.policy import MODERATE
from agentenkit.models import Thread
from agentenkit.transitions import flags
from agentenkit.transitions.audit import audit
from agentenkit.transitions.change import lock_thread


def flagged_threads(operator: User, flag: Thread.Flag | None = None) -> QuerySet[Thread]:
    """The most recently flagged first."""
    threads = Thread.objects.filter(flagged_at__isnull=False).order_by("-flagged_at")
    if flag:
        threads = threads.alias(flag=F("flags").bitand(flag.value)).filter(flag__gt=0)
    return operator_access.within(operator, threads, "pk")


def mark_reviewed(operator: User, thread_id: object, seen: str) -> bool:
    """`seen` is the `flag_version` that the operator was shown. False if it has been flagged again since, and stays."""
    thread = operator_access.thread_for(operator, thread_id, MODERATE)
    with lock_thread(thread.pk) as change:
        if change.thread.flags and change.thread.flag_version == seen:
            audit("reviewed", operator, thread=thread)
            flags.clear(change)
        return not change.thread.flags
