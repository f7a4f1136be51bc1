"""Who may write for a run: claims, the fence, renewal, and the three ways to give a run up."""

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
from agentenkit.db import RETRY_SECONDS, retry_on_db_error
from agentenkit.db.clock import database_time
from agentenkit.db.querysets import copy_row
from agentenkit.errors import Refused
from agentenkit.models import Event, Run, Thread, ToolCall, queries
from agentenkit.transitions import calls, endings, runs, steps
from agentenkit.transitions.change import Change, NeedsLock, lock_optimistically, lock_thread

T = TypeVar("T")

MAX_CRASHES = 3


class LeaseLost(BaseException):
    """The run is no longer this worker's. Not an Exception, so that nothing on the way out swallows it."""


class CrashSuspect(Exception):
    """One more crash would fail this run, so it must not share a process with another such."""


@dataclass(eq=False)
class Lease:
    run: Run
    # As this lease's last commit left it.
    thread: Thread
    # As the claim read them.
    requester: Any
    # Someone else changed the thread, so what the holder has in memory may be old.
    stale: bool = False
    # The run was stopped, deleted or taken over. The next write tells which.
    interrupted: bool = False
    # Set for that, and for whatever else the holder waits on.
    attention: threading.Event = field(default_factory=threading.Event)
    # Committed, and not yet shown to the agent's `on_event`.
    unobserved: list[Event] = field(default_factory=list)
    # Atomic tools at work, which write for the run from their own threads.
    writers: set[object] = field(default_factory=set)
    _contended: bool = False

    def interrupt(self) -> None:
        self.interrupted = True
        self.attention.set()

    @contextmanager
    def lock_thread(self) -> Iterator[Change]:
        """A fenced transition. Call `committed` once the transaction that holds it has."""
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
        # Where the thread stands as we left it, nothing needs to be read.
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
        self.unobserved += change.events

    def write(self, transition: Callable[[Change], T]) -> T:
        """Make a fenced transition exactly once, through any outage of the database."""

        def fenced(change: Change) -> T:
            self._fence(change)
            return transition(change)

        alone = not (self.writers or self._contended or self.interrupted)
        change, result = _exactly_once(self._locked, fenced, RETRY_SECONDS, known=self.thread if alone else None)
        self.committed(change)
        return result


def _exactly_once(
    locked: Callable[[], AbstractContextManager[Change]],
    transition: Callable[[Change], T],
    seconds: float,
    known: Thread | None = None,
) -> tuple[Change, T]:
    """A commit that seemed to fail may have landed, which the next attempt finds out under the lock."""
    made: list[tuple[Change, T]] = []

    def attempt() -> tuple[Change, T]:
        if known and not made:
            try:
                return make(lock_optimistically(known))
            except NeedsLock:
                made.clear()
        return make(locked())

    def make(transaction: AbstractContextManager[Change]) -> tuple[Change, T]:
        with transaction as change:
            landed = bool(made) and made[0][0].committed()
            if not landed:
                if made:
                    made.pop()[0].undo()
                try:
                    made.append((change, transition(change)))
                except BaseException:
                    change.undo()
                    raise
        if landed:
            # Only now: receivers must not run under the lock, nor again if this attempt's own commit fails.
            made[0][0].announce()
        return made[0]

    return retry_on_db_error(attempt, seconds=seconds)


def acquire(thread_id: uuid.UUID, run_id: uuid.UUID, worker: str, *, suspects: bool = True) -> Lease | None:
    """Take a queued run. A wake-up for any other does nothing."""
    seconds = config().lease_seconds
    if (seen := retry_on_db_error(partial(queries.queued_run.first, pk=run_id), seconds=seconds)) is None:
        return None

    def take(change: Change) -> Run | None:
        run = copy_row(seen) if change.thread.version == seen.thread.version else queries.queued_run.first(pk=run_id)
        if run is None:
            return None
        if is_suspect(run) and not suspects:
            raise CrashSuspect
        if run.started_at is None:
            change.signal(signals.run_started, run=run)
        runs.set_status(
            change,
            run,
            Run.Status.RUNNING,
            epoch=run.epoch + 1,
            worker=worker,
            started_at=run.started_at or timezone.now(),
            next_wake_at=database_time(seconds),
        )
        # The first step follows at once.
        change.unhurried = True
        return run

    try:
        change, run = _exactly_once(partial(lock_thread, thread_id), take, seconds, known=seen.thread)
    except Refused:
        return None
    if run is None:
        return None
    requester = seen.user if run.user_id == seen.user_id else run.user
    return Lease(run, change.thread, requester, unobserved=list(change.events))


def is_suspect(run: Run) -> bool:
    return run.crashes >= MAX_CRASHES - 1


def reset_crashes(change: Change, run: Run) -> None:
    """Reset the crash count after a committed step."""
    if run.crashes:
        change.update(run, crashes=0)


def held_by(worker: str) -> set[tuple[uuid.UUID, int]]:
    """The runs that a worker should still be working on, with their epochs."""
    return set(queries.runs_of_worker(name=worker))


def renew(worker: str, run_ids: Collection[uuid.UUID]) -> None:
    ours = Run.objects.filter(pk__in=run_ids, status=Run.Status.RUNNING, worker=worker)
    until = database_time(config().lease_seconds)
    if connection.vendor != "postgresql":
        ours.update(next_wake_at=until)
        return
    # Waiting for one locked row would let every other lease lapse, and could deadlock with a stop.
    free, params = sql_of(ours.values("pk"))
    with connection.cursor() as cursor:
        cursor.execute(
            "UPDATE agentenkit_run SET next_wake_at = statement_timestamp() + make_interval(secs => %s)"  # noqa: S608
            f" WHERE id IN ({free} FOR NO KEY UPDATE SKIP LOCKED)",
            [config().lease_seconds, *params],
        )


def park(change: Change, run: Run) -> bool:
    """Let go of a run that waits. False if the last answer came first, or a stop."""
    calls.take_sent_events(change, ToolCall.objects.filter(run=run, status=ToolCall.Status.WAITING))
    return not run.stop_requested and runs.park(change, run)


def release_to_queue(change: Change, run: Run, *, crashes: int | None = None) -> None:
    """Put a running run back in the queue, with what it was in the middle of undone or put to a person."""
    if run.stop_requested:
        endings.cancel(change, run)
        return
    steps.close_open(change, run)
    for call in ToolCall.objects.filter(run=run, status=ToolCall.Status.RUNNING).order_by("position"):
        calls.interrupt(change, call)
    runs.requeue(change, run, crashes=run.crashes if crashes is None else crashes)


def recover(change: Change, run_id: uuid.UUID) -> None:
    """Take a run from a worker whose lease has lapsed."""
    lapsed = Run.objects.filter(pk=run_id, status=Run.Status.RUNNING, next_wake_at__lte=database_time())
    # Conditional, since a renewal does not take the thread's lock.
    if not lapsed.update(epoch=F("epoch") + 1, worker=""):
        return
    run = Run.objects.get(pk=run_id)
    if run.crashes + 1 < MAX_CRASHES or run.stop_requested:
        release_to_queue(change, run, crashes=run.crashes + 1)
    else:
        detail = f"Its worker was lost {MAX_CRASHES} times with no step gained."
        endings.fail(change, run, "crashed", _("The assistant kept crashing on this request, and gave up."), detail)
