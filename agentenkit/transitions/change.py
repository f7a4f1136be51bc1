"""Locks a thread for a transition, and collects that transition's writes, events and signals in a `Change`."""

import random
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from django.db import DEFAULT_DB_ALIAS, IntegrityError, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Model
from django.dispatch import Signal
from django.utils import timezone

from agentenkit import bus, signals
from agentenkit.access import not_found
from agentenkit.compat.django import test_case_blocks
from agentenkit.db.compiled_querysets import Suffix
from agentenkit.db.prepared_statements import takes_batches
from agentenkit.db.querysets import copy_row
from agentenkit.db.writes import BatchedWrites
from agentenkit.models import Event, Message, Run, Thread, ToolCall, queries

# Followers are notified of these up to 0.15 s late, so that a burst of fast steps costs them only one read.
DELAYED_EVENTS = {Event.Type.STEP_STARTED, Event.Type.TOOL_CALL, Event.Type.TOOL_PROGRESS, Event.Type.TOOL_CALL_RESULT}
THREAD_LIST_EVENTS = {Event.Type.STATE_CHANGE, Event.Type.THREAD_UPDATED, Event.Type.HISTORY_CHANGED}

# A process that freezes in a transition loses its lock after 3 seconds. Others wait up to 10 seconds for it.
TIMEOUTS = (
    " AND set_config('idle_in_transaction_session_timeout', '3s', true) IS NOT NULL"
    " AND set_config('lock_timeout', '10s', true) IS NOT NULL"
)
# NO KEY, so that it does not wait for rows that merely refer to the thread.
LOCK = " FOR NO KEY UPDATE"
READ_VERSION = "SELECT seq, run_id FROM agentenkit_thread WHERE id = %s"
# Well under SQLite's limit on a statement's parameters.
EVENT_BATCH_SIZE = 100


class Change:
    """The writes of one transition on a locked thread. Each records an event, so `seq` increases with every change."""

    def __init__(self, thread: Thread, writes: BatchedWrites) -> None:
        self.thread, self.writes = thread, writes
        self.events: list[Event] = []
        # Stored with its events, so that a retry can tell whether they were committed.
        self.stamp = random.getrandbits(62)
        # Notify followers up to 0.15 s late, together with whatever comes next.
        self.delay_notice = False
        self.inbox_changed = False
        self._thread_fields = {"seq"}
        self._before: list[tuple[Model, dict[str, Any]]] = []
        self._hints: list[bus.Item] = []
        self._signals: list[tuple[Signal, dict[str, Model]]] = []
        self._deferred: list[Callable[[Change], None]] = []

    @property
    def next_seq(self) -> int:
        return self.thread.seq + 1

    def add(self, row: Model, **fields: Any) -> None:
        if fields:
            self._set(row, fields)
        self.writes.insert(row)

    def update(self, row: Model, **fields: Any) -> None:
        self._set(row, fields)
        if row is self.thread:
            self._thread_fields.update(fields)
        else:
            self.writes.update(row, fields)

    def _set(self, row: Model, fields: dict[str, Any]) -> None:
        self._before.append((row, vars(row).copy()))
        for name, value in fields.items():
            setattr(row, name, value)

    def record(
        self,
        type: Event.Type,
        *,
        run: Run | None = None,
        message: Message | None = None,
        call: ToolCall | None = None,
        **data: Any,
    ) -> None:
        self.thread.seq += 1
        about = call or message
        event = Event(
            thread_id=self.thread.pk,
            seq=self.thread.seq,
            type=type.value,
            run_id=run.pk if run else about.run_id if about else None,
            message_id=message.pk if message else None,
            call_id=call.pk if call else None,
            data=data,
            stamp=self.stamp,
        )
        self.events.append(event)

    def signal(self, signal: Signal, **rows: Model) -> None:
        if not self.thread.trial or signal is signals.run_queued:
            self._signals.append((signal, rows))

    def post(self, item: bus.Item) -> None:
        self._hints.append(item)

    def defer(self, step: Callable[["Change"], None]) -> None:
        """Take a step once the rest of the transition is made."""
        self._deferred.append(step)

    def run_deferred(self) -> None:
        try:
            while self._deferred:
                self._deferred.pop(0)(self)
        except BaseException:
            self.undo()
            raise

    def delete_thread(self) -> None:
        Thread.objects.filter(pk=self.thread.pk).delete()
        self.events.clear()
        self._deferred.clear()

    def committed(self) -> bool:
        """Whether this change was committed before the connection was lost. Call it with the thread locked."""
        return bool(self.events) and (
            Event.objects.filter(thread=self.thread, seq=self.events[0].seq, stamp=self.stamp).exists()
        )

    def undo(self) -> None:
        """Put the instances back as they were, after a rollback."""
        while self._before:
            row, fields = self._before.pop()
            vars(row).update(fields)

    def save(self) -> None:
        try:
            self._add_events()
            self.writes.send()
        except BaseException:
            self.undo()
            raise

    def _add_events(self) -> None:
        if self.events:
            if self.list_changed:
                self.update(self.thread, updated_at=timezone.now())
            if self.thread._state.adding:
                self.writes.insert(self.thread)
            else:
                self.writes.update(self.thread, sorted(self._thread_fields))
            for at in range(0, len(self.events), EVENT_BATCH_SIZE):
                self.writes.insert(*self.events[at : at + EVENT_BATCH_SIZE])

    @property
    def list_changed(self) -> bool:
        """Whether the owner's thread list must be updated. A subagent's change of status does not affect it."""
        return any(event.type in THREAD_LIST_EVENTS and "parentToolCallId" not in event.data for event in self.events)

    def announce(self) -> None:
        for item in self._hints:
            bus.post(item)
        if self.events:
            now = not (self.delay_notice or all(event.type in DELAYED_EVENTS for event in self.events))
            thread = self.thread
            listed = self.list_changed and not thread.trial
            notice = bus.Notice(str(thread.pk), thread.seq, thread.owner, listed, self.inbox_changed)
            bus.post(notice, now=now or self.inbox_changed)
        for signal, rows in self._signals:
            signal.send_robust(type(next(iter(rows.values()))), **rows)


@contextmanager
def lock_thread(thread_id: uuid.UUID, *, bounded: bool = False) -> Iterator[Change]:
    """Lock a thread, or raise `Refused` if it is gone.

    PostgreSQL's timeouts last for the whole transaction, so in a caller's transaction they are set only with `bounded`.
    """
    connection = connections[DEFAULT_DB_ALIAS]
    suffix = LOCK if connection.vendor == "postgresql" else ""
    if suffix and (not connection.in_atomic_block or (bounded and not any(test_case_blocks()))):
        suffix = TIMEOUTS + LOCK
    with transaction.atomic():
        lock_sqlite()
        if not (thread := queries.thread.first(Suffix(suffix), pk=thread_id)):
            raise not_found()
        with _transition(thread, connection) as change:
            yield change


def lock_sqlite() -> None:
    """Take SQLite's write lock now. A transaction that reads before its first write may fail to get it."""
    connection = connections[DEFAULT_DB_ALIAS]
    if connection.vendor == "sqlite":
        with connection.cursor() as cursor:
            cursor.execute("UPDATE agentenkit_thread SET seq = seq WHERE 0")


@contextmanager
def create_thread(thread: Thread) -> Iterator[Change]:
    """The thread's row is inserted last, with its final values. Foreign keys are only checked at commit."""
    with transaction.atomic(), _transition(thread, connections[DEFAULT_DB_ALIAS]) as change:
        yield change


@contextmanager
def _transition(thread: Thread, connection: BaseDatabaseWrapper) -> Iterator[Change]:
    change = Change(thread, BatchedWrites(connection))
    with connection.execute_wrapper(change.writes.send_first):
        yield change
        change.run_deferred()
    change.save()
    transaction.on_commit(change.announce)


class NeedsLock(BaseException):
    """Retry the transition with `lock_thread`. `except Exception` must not catch it."""


@contextmanager
def lock_optimistically(known: Thread) -> Iterator[Change]:
    """Like `lock_thread`, with half the round trips, which saves about 1 ms a step.

    The transition is made on a copy of the thread. Its writes are then sent in one batch, behind a statement that locks
    the thread and reads its version. They are committed only if the copy had that version.

    Raises `NeedsLock`, having changed nothing, if the copy is old or the transition makes a query.
    """
    connection = connections[DEFAULT_DB_ALIAS]
    if not (takes_batches(connection) and connection.get_autocommit()):
        raise NeedsLock

    def unchanged(rows: list[Any]) -> None:
        if rows != [known.version]:
            raise NeedsLock

    change = Change(copy_row(known), BatchedWrites(connection, tentative=True))
    # psycopg would spend a round trip on BEGIN.
    change.writes.execute("BEGIN", [])
    change.writes.execute(READ_VERSION + TIMEOUTS + LOCK, [known.pk], unchanged)
    with connection.execute_wrapper(_needs_lock):
        yield change
        change.run_deferred()
    try:
        change.save()
    except BaseException as error:
        connection.rollback()
        if isinstance(error, IntegrityError):
            raise NeedsLock from None
        raise
    connection.commit()
    change.announce()


def _needs_lock(*query: Any) -> None:
    raise NeedsLock


def post_on_commit(item: bus.Item) -> None:
    transaction.on_commit(partial(bus.post, item))
