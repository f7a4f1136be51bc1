"""How a worker process shares its threads between people, background runs, and runs that may kill it."""

import threading
import uuid
from collections.abc import Callable

from agentenkit.conf import config
from agentenkit.engine.keeper import draining
from agentenkit.engine.runner import advance
from agentenkit.loop import per_process
from agentenkit.transitions.leases import Suspect

SUSPECT_WAIT_SECONDS = 2


class Slots:
    def __init__(self) -> None:
        self.threads = 1
        self.busy = self.background = 0
        # Called when a background run leaves room for the next.
        self.on_room: Callable[[], None] = lambda: None
        self._lock = threading.Lock()
        self._suspect = threading.Lock()

    @property
    def free(self) -> int:
        return max(self.threads - self.busy, 0)

    @property
    def free_for_background(self) -> int:
        share = min(config().background_threads, max(self.threads // 2, 1))
        return max(min(share - self.background, self.free), 0)

    def work(self, thread_id: uuid.UUID, run_id: uuid.UUID, *, background: bool) -> None:
        """A run that is turned away stays queued, and a sweeper wakes it again."""
        with self._lock:
            if draining or (background and not self.free_for_background):
                return
            self.busy, self.background = self.busy + 1, self.background + background
        try:
            advance(thread_id, run_id, suspects=False)
        except Suspect:
            self._work_on_suspect(thread_id, run_id)
        finally:
            with self._lock:
                self.busy, self.background = self.busy - 1, self.background - background
            if background:
                self.on_room()

    def _work_on_suspect(self, thread_id: uuid.UUID, run_id: uuid.UUID) -> None:
        """One at a time, so that the crash which fails a run is its own."""
        if self._suspect.acquire(timeout=SUSPECT_WAIT_SECONDS):
            try:
                if not draining:
                    advance(thread_id, run_id)
            finally:
                self._suspect.release()


slots = per_process(Slots)
