"""A lease lets one worker write for a run. Each write is fenced: it first checks that the lease is still held."""

import threading
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from django.db import connection
from django.db.models import F
from django.utils import timezone
from django.utils.translation import gettext as _

from agentenkit import signals
from agentenkit.compat.django import sql_of
from agentenkit.conf import config
from agentenkit.db import RETRY_SECONDS, is_transient, retry_on_db_error
from agentenkit.db.clock import database_time
from agentenkit.db.querysets import copy_row
from agentenkit.errors import Refused
from agentenkit.models import Event, Run, Thread, ToolCall, queries
from agentenkit.transitions import calls, endings, runs, steps, threads
from agentenkit.transitions.change import Change, NeedsLock, lock_optimistically, lock_thread

T = TypeVar("T")

MAX_CRASHES = 3


class LeaseLost(BaseException):
    """This worker no longer holds the run's lease. `except Exception` must not catch it."""


class CrashProneRun(Exception):
    """One more crash would fail this run, so it must not share a process with another run in that state."""


@dataclass(eq=False)
class Lease:
    run: Run
    # The thread as of this lease's last commit.
    thread: Thread
    # The run's user, loaded when the lease was acquired.
    requester: Any
    # Someone else changed the thread, so what the holder has in memory may be old.
    stale: bool = False
    # The run was stopped, deleted or taken over. The next write finds out which.
    interrupted: bool = False
    # Wakes the engine's thread: on an interruption, a shutdown, a model's reply, or a tool's progress or result.
    wakeup: threading.Event = field(default_factory=threading.Event)
    # Committed events that have not yet been passed to the agent's `on_event`.
    pending_events: list[Event] = field(default_factory=list)
    # Running atomic tools, which write for the run from their own threads.
    atomic_attempts: set[object] = field(default_factory=set)
    # The reasons for which the run may be held instead of failing.
    holds: Collection[Run.Hold] = ()
    # What `first_fields` raised. The run must fail with it.
    error: Exception | None = None
    _contended: bool = False

    def interrupt(self) -> None:
        self.interrupted = True
        self.wakeup.set()

    @contextmanager
    def lock_thread(self) -> Iterator[Change]:
        """Lock the thread and check the lease. Call `committed` after the enclosing transaction commits."""
        with self._locked() as change:
            self._fence(change)
            yield change

    @contextmanager
    def _locked(self) -> Iterator[Change]:
        locked = False
        try:
            with lock_thread(self.thread.pk, bounded=True) as change:
                locked = True
                yield change
        except Refused:
            if locked:
                raise
            raise LeaseLost from None

    def _fence(self, change: Change) -> None:
        # If the thread is unchanged since our last commit, the lease is still held and no query is needed.
        self._contended = change.thread.version != self.thread.version
        if not self._contended:
            return
        held = Run.objects.filter(pk=self.run.pk, epoch=self.run.epoch, status=Run.Status.RUNNING)
        if (stop_requested := held.values_list("stop_requested", flat=True).first()) is None:
            raise LeaseLost
        self.stale = True
        if stop_requested:
            self.run.stop_requested = True
            self.interrupt()

    def committed(self, change: Change) -> None:
        self.thread = change.thread
        self.pending_events += change.events

    def write(self, transition: Callable[[Change], T]) -> T:
        """Check the lease and commit a transition exactly once, retrying while the database is unavailable."""

        def fenced(change: Change) -> T:
            self._fence(change)
            return transition(change)

        uncontended = not (self.atomic_attempts or self._contended or self.interrupted)
        change, result = _exactly_once(self._locked, fenced, RETRY_SECONDS, known=self.thread if uncontended else None)
        self.committed(change)
        return result


def _exactly_once(
    locked: Callable[[], AbstractContextManager[Change]],
    transition: Callable[[Change], T],
    seconds: float,
    known: Thread | None,
) -> tuple[Change, T]:
    """A commit that raised an error may still have succeeded. The next attempt checks that under the lock."""
    attempts: list[tuple[Change, T]] = []

    def attempt() -> tuple[Change, T]:
        if known and not attempts:
            try:
                return make(lock_optimistically(known))
            except NeedsLock:
                attempts.clear()
        return make(locked())

    def make(transaction: AbstractContextManager[Change]) -> tuple[Change, T]:
        with transaction as change:
            was_committed = bool(attempts) and attempts[0][0].committed()
            if not was_committed:
                if attempts:
                    attempts.pop()[0].undo()
                try:
                    attempts.append((change, transition(change)))
                except BaseException:
                    change.undo()
                    raise
        if was_committed:
            # Announce after the block, so that receivers run without the lock, and only once if this commit fails too.
            attempts[0][0].announce()
        return attempts[0]

    return retry_on_db_error(attempt, seconds=seconds)


def acquire(
    thread_id: uuid.UUID,
    run_id: uuid.UUID,
    worker: str,
    *,
    allow_crash_prone: bool = True,
    first_fields: Callable[[Run], dict[str, Any]] = lambda _run: {},
) -> Lease | None:
    """Acquire the lease of a queued run, or return None. `first_fields` gives what to store if this is its start."""
    seconds = config().lease_seconds
    if (queued := retry_on_db_error(partial(queries.queued_run.first, pk=run_id), seconds=seconds)) is None:
        return None
    fields, error = {}, None
    try:
        fields = {} if queued.started_at else retry_on_db_error(first_fields, queued, seconds=seconds)
    except Exception as raised:
        if is_transient(raised):
            raise
        error = raised

    def take(change: Change) -> Run | None:
        unchanged = change.thread.version == queued.thread.version
        if (run := copy_row(queued) if unchanged else queries.queued_run.first(pk=run_id)) is None:
            return None
        if is_crash_prone(run) and not allow_crash_prone:
            raise CrashProneRun
        if run.started_at is None:
            change.signal(signals.run_started, run=run)
        times = {"started_at": run.started_at or timezone.now(), "next_wake_at": database_time(seconds)}
        first = {} if run.started_at else fields
        runs.set_status(change, run, Run.Status.RUNNING, epoch=run.epoch + 1, worker=worker, **times, **first)
        # The first step starts immediately, so followers are notified of both together.
        change.delay_notice = True
        return run

    try:
        change, run = _exactly_once(partial(lock_thread, thread_id), take, seconds, known=queued.thread)
    except Refused:
        return None
    if run is None:
        return None
    requester = queued.user if run.user_id == queued.user_id else run.user
    return Lease(run, change.thread, requester, pending_events=list(change.events), error=error)


def is_crash_prone(run: Run) -> bool:
    return run.crashes >= MAX_CRASHES - 1


def record_progress(change: Change, run: Run, state_changes: dict[str, Any]) -> None:
    """When a step or a tool call finishes: reset the failure counts, and save what user code changed in the state."""
    if run.crashes:
        change.update(run, crashes=0)
    if run.failing_since:
        change.update(run, failures=0, failing_since=None)
    threads.write_state(change, run, state_changes)


def renew(worker: str, run_ids: Collection[uuid.UUID]) -> None:
    held = Run.objects.filter(pk__in=run_ids, status=Run.Status.RUNNING, worker=worker)
    if connection.vendor != "postgresql":
        held.update(next_wake_at=database_time(config().lease_seconds))
        return
    # Skip locked rows: waiting for one would let the other leases expire, and could deadlock with a stop.
    free, params = sql_of(held.values("pk"))
    with connection.cursor() as cursor:
        cursor.execute(
            "UPDATE agentenkit_run SET next_wake_at = statement_timestamp() + make_interval(secs => %s)"  # noqa: S608
            f" WHERE id IN ({free} FOR NO KEY UPDATE SKIP LOCKED)",
            [config().lease_seconds, *params],
        )


def suspend(change: Change, run: Run) -> bool:
    """Release a run whose calls are waiting. Return False if none waits any longer, or the run has to end."""
    calls.apply_sent_events(change, ToolCall.objects.filter(run=run, status=ToolCall.Status.WAITING))
    return not (run.stop_requested or change.thread.handed_over) and runs.suspend(change, run)


def release_to_queue(change: Change, run: Run, *, crashed: bool = False) -> None:
    """Requeue a running run. Its current step is abandoned, and its running calls are interrupted."""
    if run.stop_requested:
        endings.cancel(change, run)
        return
    steps.end_running(change, run)
    for call in ToolCall.objects.filter(run=run, status=ToolCall.Status.RUNNING).order_by("position"):
        calls.interrupt(change, call)
    runs.requeue(change, run, crashes=run.crashes + 1 if crashed else run.crashes)


def recover(change: Change, run_id: uuid.UUID) -> None:
    """Take a run back from a worker whose lease has expired."""
    lapsed = Run.objects.filter(pk=run_id, status=Run.Status.RUNNING, next_wake_at__lte=database_time())
    # A conditional UPDATE, since a renewal does not take the thread's lock.
    if not lapsed.update(epoch=F("epoch") + 1, worker=""):
        return
    run = Run.objects.get(pk=run_id)
    if run.crashes + 1 < MAX_CRASHES or run.stop_requested:
        release_to_queue(change, run, crashed=True)
    else:
        detail = f"Its worker was lost {MAX_CRASHES} times without finishing a step."
        endings.fail(change, run, "crashed", _("The assistant kept crashing on this request, and gave up."), detail)
