"""How a worker process shares its threads between people, tenants, background runs and crash-prone runs."""

import threading
import time
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress

from django.db import Error

from agentenkit import db
from agentenkit.conf import config
from agentenkit.db.clock import database_time
from agentenkit.db.limits import Borrower, background_connections
from agentenkit.engine.lease_renewer import draining, lease_renewer
from agentenkit.engine.runner import advance
from agentenkit.models import Run
from agentenkit.transitions.leases import CrashProneRun, is_crash_prone
from agentenkit.utils.background import per_process
from agentenkit.utils.shares import Groups, Shares

SUSPECT_WAIT_SECONDS = 2


def _connection_limit(thread_id: uuid.UUID, groups: Groups, *, background: bool) -> AbstractContextManager[None]:
    if background:
        return background_connections().applied(Borrower(groups))
    if Run.Priority.SUBAGENT.name in groups:
        # They write under their thread's one lock, so several at once would only take CPU from other people.
        return background_connections().applied(Borrower(groups, serial_key=thread_id))
    return nullcontext()


class Slots:
    def __init__(self) -> None:
        self.threads = 1
        self.background = 0
        # Why this worker takes no runs, or empty.
        self.stuck = ""
        # Called when a run ends that others of its kind may be waiting for. The argument is `background`.
        self.on_room: Callable[[bool], None] = lambda background: None
        self._shares = Shares()
        self._lock = threading.Lock()
        self._declining = threading.Lock()
        self._suspect: uuid.UUID | None = None

    @property
    def busy(self) -> int:
        return self._shares.total

    def room(self, groups: Groups, *, background: bool) -> int:
        """How many more runs of these groups it takes now."""
        free = 0 if self.stuck else self.threads - self.busy
        if background:
            share = min(config().background_threads, max(self.threads // 2, 1))
            # That limit replaces the share of the first group, which is all background runs.
            free, groups = min(share - self.background, free), groups[1:]
        return self._shares.room(free, groups)

    def run(self, thread_id: uuid.UUID, run_id: uuid.UUID, *, background: bool, groups: Groups) -> None:
        """Without room the run stays queued, and a sweeper wakes it again."""
        with self._lock:
            if admitted := not draining and self.room(groups, background=background) > 0:
                self._count(1, groups, background=background)
        if not admitted:
            if not (background or draining):
                self._decline(run_id)
            return
        try:
            with _connection_limit(thread_id, groups, background=background):
                try:
                    advance(thread_id, run_id, allow_crash_prone=False)
                except CrashProneRun:
                    self._run_suspect(thread_id, run_id)
        finally:
            with self._lock:
                was_full = not self.room(groups, background=background)
                self._count(-1, groups, background=background)
            if background or (was_full and self.threads > 1):
                self.on_room(background)

    def _count(self, change: int, groups: Groups, *, background: bool) -> None:
        self._shares.add(groups, change)
        self.background += change * background

    def _decline(self, run_id: uuid.UUID) -> None:
        """Somebody is waiting for this run, so do not leave it until its wake-up counts as lost."""
        queued = Run.objects.filter(pk=run_id, status=Run.Status.QUEUED, scheduled__isnull=True, background=False)
        # A stuck worker may have no connection to give.
        with self._declining, db.own_connection() if self.stuck else nullcontext(), suppress(Error):
            queued.update(next_wake_at=database_time())

    def _run_suspect(self, thread_id: uuid.UUID, run_id: uuid.UUID) -> None:
        """One suspect at a time, so that a crash is not counted against the wrong one."""
        db.close_connections()
        deadline = time.monotonic() + SUSPECT_WAIT_SECONDS
        while not self._admit_suspect(run_id):
            if time.monotonic() > deadline:
                return
            time.sleep(0.05)
        try:
            if not draining:
                advance(thread_id, run_id)
        finally:
            with self._lock:
                if self._suspect == run_id:
                    self._suspect = None

    def _admit_suspect(self, run_id: uuid.UUID) -> bool:
        """The previous suspect need not have ended: once it commits a step, it is no longer one."""
        cleared = {lease.run.pk for lease in lease_renewer().leases.copy() if not is_crash_prone(lease.run)}
        with self._lock:
            if admitted := self._suspect is None or self._suspect in cleared:
                self._suspect = run_id
        return admitted


slots = per_process(Slots)
