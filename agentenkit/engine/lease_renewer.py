"""One background thread in each process checks for stopped runs, renews leases and saves drafts."""

import logging
import mmap
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from agentenkit import db
from agentenkit.conf import config
from agentenkit.engine.stream_buffer import Stream
from agentenkit.models import queries
from agentenkit.telemetry.outages import OutageLog
from agentenkit.transitions import leases, steps
from agentenkit.transitions.leases import Lease
from agentenkit.utils.background import per_process, start_thread

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.25
SAVE_SECONDS = 1
IDLE_SECONDS = 2


class Drain:
    """Whether the worker is shutting down."""

    def __init__(self) -> None:
        self._flag: bytearray | mmap.mmap = bytearray(1)
        # Seconds that a streaming answer gets to finish before the run is passed to another worker.
        self.grace: float = 5

    def share_with_forks(self) -> None:
        """Keep the flag in shared memory, since under prefork only the parent process receives the signal."""
        self._flag = mmap.mmap(-1, 1)

    def begin(self) -> None:
        self._flag[0] = 1

    def __bool__(self) -> bool:
        return bool(self._flag[0])


draining = Drain()


class LeaseRenewer:
    def __init__(self) -> None:
        self.name = f"{socket.gethostname()[:150]}:{os.getpid()}:{secrets.token_hex(3)}"
        self.leases: set[Lease] = set()
        self.streams: set[Stream] = set()
        self._lock = threading.Lock()
        self._running = False

    @contextmanager
    def renewing(self, lease: Lease) -> Iterator[None]:
        with self._lock:
            self.leases.add(lease)
            if not self._running:
                self._running = True
                start_thread("lease-renewer", self._run)
        try:
            yield
        finally:
            self.leases.discard(lease)

    def _run(self) -> None:
        db.use_own_connection()
        busy_at = renewed_at = saved_at = time.monotonic()
        outage = OutageLog(logger, "Leases cannot be renewed for now")
        while not self._stop_if_idle(busy_at):
            time.sleep(POLL_SECONDS)
            now = time.monotonic()
            if not (held := self.leases.copy()):
                continue
            busy_at = now
            with outage:
                if now - renewed_at >= config().lease_seconds / 4:
                    leases.renew(self.name, [lease.run.pk for lease in held])
                    renewed_at = now
                self._check_for_stops(held)
                if now - saved_at >= SAVE_SECONDS:
                    saved_at = now
                    self._save()
            if outage.failing:
                db.close_connections()
        db.close_connections()

    def _stop_if_idle(self, busy_at: float) -> bool:
        with self._lock:
            self._running = bool(self.leases) or time.monotonic() - busy_at < IDLE_SECONDS
            return not self._running

    def _check_for_stops(self, held: set[Lease]) -> None:
        current = set(queries.runs_of_worker(name=self.name))
        for lease in held:
            if (lease.run.pk, lease.run.epoch) not in current:
                lease.interrupt()
            elif draining:
                lease.wakeup.set()

    def _save(self) -> None:
        updates = {stream: update for stream in self.streams.copy() if (update := stream.unsaved())}
        steps.save_drafts(updates.values())
        for stream, update in updates.items():
            stream.saved(update)


lease_renewer = per_process(LeaseRenewer)
