"""The operators' queue of threads that are worth reading."""

from collections.abc import Mapping
from contextlib import suppress

from django.db.models import Count, F, QuerySet
from django.db.models.lookups import GreaterThan

from agentenkit import access
from agentenkit.actions import operator_access
from agentenkit.definitions.context import User
from agentenkit.definitions.policy import MODERATE
from agentenkit.errors import Refused
from agentenkit.models import Thread
from agentenkit.transitions import flags
from agentenkit.transitions.audit import audit
from agentenkit.transitions.change import lock_thread


def flagged_threads(operator: User, agent: str = "", flag: Thread.Flag | None = None) -> QuerySet[Thread]:
    """The most recently flagged first."""
    threads = Thread.objects.filter(flagged_at__isnull=False).order_by("-flagged_at", "pk")
    if agent:
        threads = threads.filter(agent=agent)
    if flag:
        threads = threads.filter(_has(flag))
    return operator_access.within(operator, threads, "pk")


def flag_counts(operator: User, agent: str = "") -> dict[Thread.Flag, int]:
    counts = {flag.name: Count("pk", filter=_has(flag)) for flag in Thread.Flag}
    return {Thread.Flag[name]: count for name, count in flagged_threads(operator, agent).aggregate(**counts).items()}


def _has(flag: Thread.Flag) -> GreaterThan:
    return GreaterThan(F("flags").bitand(flag.value), 0)


def mark_reviewed(operator: User, seen: Mapping[str, str]) -> int:
    """`seen` has the `flag_version` that the operator was shown, by thread id. Returns how many were flagged since.

    Those stay in the queue. A thread that is gone, or is not the operator's, is passed over.
    """
    operator_access.require(operator, MODERATE)
    versions, stayed = {access.as_uuid(key): version for key, version in seen.items()}, 0
    for thread_id in list(flagged_threads(operator).filter(pk__in=versions).values_list("pk", flat=True)):
        with suppress(Refused), lock_thread(thread_id) as change:
            if change.thread.flags and change.thread.flag_version == versions[thread_id]:
                audit("reviewed", operator, thread=change.thread)
                flags.clear(change)
            stayed += bool(change.thread.flags)
    return stayed
