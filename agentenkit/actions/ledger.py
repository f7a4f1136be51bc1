"""The ledger of deleted threads: writing it, filtering it for an operator, and removing a user from it."""

import re
import uuid
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db import DatabaseError, connection, transaction
from django.db.models import Q, QuerySet
from django.db.models.expressions import RawSQL

from agentenkit import bus
from agentenkit.actions import operator_access
from agentenkit.compat.django import is_sliced, sql_of
from agentenkit.definitions.context import User
from agentenkit.definitions.policy import policy
from agentenkit.errors import Refused
from agentenkit.models import LedgerEntry, Thread
from agentenkit.transitions import ledger
from agentenkit.transitions.change import lock_thread, post_on_commit

# Higher than any thread's `seq`, so that every follower reads the database again.
MAX_SEQ = 2**62
# Within this statement the ledger takes the place of the table of threads, with only the columns that are listed.
AS_THREADS = "WITH agentenkit_thread AS (SELECT {columns} FROM agentenkit_ledgerentry WHERE {rows}) {query}"
# The thread columns that the ledger keeps, each set with the condition for an entry to have them all.
COLUMN_SETS = [
    ("scope, thread_agent AS agent", "1 = 1"),
    # An entry with no user may be an erased user's, whose tenant is then unknown.
    ("scope, thread_agent AS agent, thread_user_id AS user_id", "thread_user_id IS NOT NULL"),
]
# A subquery about other threads would read the ledger too, and so get a wrong answer.
OTHER_THREADS = re.compile(r'"agentenkit_thread" (AS )?"?[A-Z]+\d')


def close_thread(thread_id: uuid.UUID) -> None:
    """Called in the transaction that deletes the thread. If the thread is gone, whoever deleted it has done this."""
    with suppress(Refused), lock_thread(thread_id) as change:
        ledger.record(change)
        post_on_commit(bus.Notice(str(thread_id), MAX_SEQ, change.thread.owner, listed=True, inbox=True))


def entries(operator: User) -> QuerySet[LedgerEntry]:
    """The entries of the threads that the operator would moderate if they still existed.

    The policy's own query is run over the ledger. If it uses a column that the ledger does not keep, the operator
    sees no entry.
    """
    if operator_access.sees_all(operator):
        return LedgerEntry.objects.all()
    moderated = policy().moderated(operator)
    if is_sliced(moderated):
        # Which threads a slice has depends on all the others.
        return LedgerEntry.objects.none()
    moderated = moderated.order_by()
    with suppress(EmptyResultSet):
        for columns, rows in COLUMN_SETS:
            # Tried without the id: a join to a deleted thread's rows finds none, so exclude() would let all through.
            if _is_valid(*_over_ledger(moderated.values("scope"), columns, "1 = 0")):
                found = _over_ledger(moderated.values("pk"), f"id, {columns}", rows)
                return LedgerEntry.objects.filter(pk__in=RawSQL(*found))  # noqa: S611
    return LedgerEntry.objects.none()


def forget_user(user: User, *, operator: User = None, thread_ids: Collection[uuid.UUID] = ()) -> None:
    """Remove the user's key and keep the sums. Call it after their threads are deleted.

    With an `operator`, only from the entries that they see and those of `thread_ids`, which they have just deleted.
    """
    found = LedgerEntry.objects.all()
    if operator and not operator_access.sees_all(operator):
        found = found.filter(Q(pk__in=entries(operator)) | Q(thread_id__in=thread_ids))
    with transaction.atomic():
        found.filter(user=user).update(user=None)
        # Last, since the operator's policy may filter on it.
        found.filter(thread_user=user).update(thread_user=None)


def _over_ledger(threads: QuerySet[Thread, Any], columns: str, rows: str) -> tuple[str, tuple[Any, ...]]:
    query, params = sql_of(threads)
    return AS_THREADS.format(columns=columns, rows=rows, query=query), params


def _is_valid(sql: str, params: tuple[Any, ...]) -> bool:
    if OTHER_THREADS.search(sql):
        return False
    try:
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute(sql, params)
    except DatabaseError:
        return False
    return True
