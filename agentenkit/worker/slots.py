"""How a worker process shares its threads between people, background runs, and runs suspected of crashing it."""

import threading
import time
import uuid
from collections.abc import Callable

from agentenkit import db
from agentenkit.conf import config
from agentenkit.engine.lease_renewer import draining, lease_renewer
from agentenkit.engine.runner import advance
from agentenkit.transitions.leases import CrashProneRun, is_crash_prone
from agentenkit.utils.background import per_process

SUSPECT_WAIT_SECONDS = 2


class Slots:
    def __init__(self) -> None:
        self.threads = 1
        self.busy = self.background = 0
        # Called when a background run leaves room for the next.
        self.on_room: Callable[[], None] = lambda: None
        self._lock = threading.Lock()
        self._suspect: uuid.UUID | None = None

    @property
    def free(self) -> int:
        return max(self.threads - self.busy, 0)

    @property
    def free_for_background(self) -> int:
        share = min(config().background_threads, max(self.threads // 2, 1))
        return max(min(share - self.background, self.free), 0)

    def run(self, thread_id: uuid.UUID, run_id: uuid.UUID, *, background: bool) -> None:
        """Without room the run stays queued, and a sweeper wakes it again."""
        with self._lock:
            if draining or (background and not self.free_for_background):
                return
            self.busy, self.background = self.busy + 1, self.background + background
        try:
            advance(thread_id, run_id, allow_crash_prone=False)
        except CrashProneRun:
            self._run_suspect(thread_id, run_id)
        finally:
            with self._lock:
                self.busy, self.background = self.busy - 1, self.background - background
            if background:
                self.on_room()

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
