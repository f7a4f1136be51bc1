import random
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from django.db import DEFAULT_DB_ALIAS, IntegrityError, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Model
from django.dispatch import Signal
from django.utils import timezone

from agentenkit import bus
from agentenkit.access import not_found
from agentenkit.compat.django import test_case_blocks
from agentenkit.db.prepared import Suffix
from agentenkit.db.querysets import copy_row
from agentenkit.db.server_side import takes_batches
from agentenkit.db.writes import BatchedWrites
from agentenkit.models import Event, Message, Run, Thread, ToolCall, queries

# These go out with the next tick, so that a burst of quick steps costs its followers one read.
UNHURRIED = {Event.Type.STEP_STARTED, Event.Type.TOOL_CALL, Event.Type.TOOL_PROGRESS, Event.Type.TOOL_CALL_RESULT}
LISTED = {Event.Type.STATE_CHANGE, Event.Type.THREAD_UPDATED, Event.Type.HISTORY_CHANGED}

# A process that freezes inside a transition loses its lock after the first; others wait for it up to the second.
TIMEOUTS = (
    " AND set_config('idle_in_transaction_session_timeout', '3s', true) IS NOT NULL"
    " AND set_config('lock_timeout', '10s', true) IS NOT NULL"
)
# NO KEY, so that it does not wait for rows that merely refer to the thread.
LOCK = " FOR NO KEY UPDATE"
READ_VERSION = "SELECT seq, run_id FROM agentenkit_thread WHERE id = %s"
# Well under SQLite's limit on a statement's parameters.
EVENTS_AT_ONCE = 100


class Change:
    """One transition of one locked thread. Each records at least one event, so an unmoved `seq` means no change."""

    def __init__(self, thread: Thread, writes: BatchedWrites) -> None:
        self.thread, self.writes = thread, writes
        self.events: list[Event] = []
        self.stamp = random.getrandbits(62)
        self.unhurried = False
        self.inbox = False
        self._thread_fields = {"seq"}
        self._before: list[tuple[Model, dict[str, Any]]] = []
        self._hints: list[bus.Item] = []
        self._signals: list[tuple[Signal, dict[str, Model]]] = []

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
        self._signals.append((signal, rows))

    def post(self, item: bus.Item) -> None:
        self._hints.append(item)

    def delete_thread(self) -> None:
        Thread.objects.filter(pk=self.thread.pk).delete()
        self.events.clear()

    def committed(self) -> bool:
        """After a lost connection, under the thread's lock."""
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
            if self.listed:
                self.update(self.thread, updated_at=timezone.now())
            if self.thread._state.adding:
                self.writes.insert(self.thread)
            else:
                self.writes.update(self.thread, sorted(self._thread_fields))
            for at in range(0, len(self.events), EVENTS_AT_ONCE):
                self.writes.insert(*self.events[at : at + EVENTS_AT_ONCE])

    @property
    def listed(self) -> bool:
        """Whether the owner's list shows it, which a subagent's change of state does not."""
        return any(event.type in LISTED and "parentToolCallId" not in event.data for event in self.events)

    def announce(self) -> None:
        for item in self._hints:
            bus.post(item)
        if self.events:
            now = not (self.unhurried or all(event.type in UNHURRIED for event in self.events))
            notice = bus.Notice(str(self.thread.pk), self.thread.seq, self.thread.owner, self.listed, self.inbox)
            bus.post(notice, now=now or self.inbox)
        for signal, rows in self._signals:
            signal.send_robust(type(next(iter(rows.values()))), **rows)


@contextmanager
def lock_thread(thread_id: uuid.UUID, *, bounded: bool = False) -> Iterator[Change]:
    """Lock a thread, or raise `Refused` if it is gone.

    PostgreSQL's timeouts last to the end of a transaction, so a caller's gets them only if it asks, with `bounded`.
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
    """SQLite has one lock, taken by a transaction's first write. One that has read first may fail to get it."""
    connection = connections[DEFAULT_DB_ALIAS]
    if connection.vendor == "sqlite":
        with connection.cursor() as cursor:
            cursor.execute("UPDATE agentenkit_thread SET seq = seq WHERE 0")


@contextmanager
def create_thread(thread: Thread) -> Iterator[Change]:
    """Its row is written last, as the transition leaves it. Foreign keys are checked only at the commit."""
    with transaction.atomic(), _transition(thread, connections[DEFAULT_DB_ALIAS]) as change:
        yield change


@contextmanager
def _transition(thread: Thread, connection: BaseDatabaseWrapper) -> Iterator[Change]:
    change = Change(thread, BatchedWrites(connection))
    with connection.execute_wrapper(change.writes.send_first):
        yield change
    change.save()
    transaction.on_commit(change.announce)


class NeedsLock(BaseException):
    """Not an Exception, so that nothing within a transition swallows it."""


@contextmanager
def lock_optimistically(known: Thread) -> Iterator[Change]:
    """As `lock_thread`, in half the round trips, which saves about 1 ms a step.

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
