"""Notices that a worker cannot work although its process and the database are alive."""

import logging
import math
import time
from collections.abc import Callable

from agentenkit import db
from agentenkit.conf import config
from agentenkit.db.limits import default_pool
from agentenkit.engine.lease_renewer import draining
from agentenkit.engine.tool_attempts import abandoned
from agentenkit.models import Worker
from agentenkit.telemetry.outages import OutageLog
from agentenkit.worker.slots import slots

logger = logging.getLogger(__name__)

# Each keeps a thread and its memory. Below this many they harm nobody.
MAX_ABANDONED_TOOLS = 2000


class Watchdog:
    """It has a thread of its own, since the sweeper may be among those that wait for a connection."""

    def __init__(self, save_heartbeat: Callable[[], None]) -> None:
        self.save_heartbeat = save_heartbeat
        self.pool = default_pool()
        self.pool_usage, self.pool_worked_at = None, math.inf

    def run(self) -> None:
        db.use_own_connection()
        outage = OutageLog(logger, "The worker cannot report its state")
        while not draining:
            time.sleep(min(config().lease_seconds / 10, 1))
            if (cause := self.cause()) or slots().stuck:
                with outage:
                    self._report(cause)
                db.close_connections()

    def cause(self) -> str:
        if self._pool_is_used_up():
            return Worker.Stuck.CONNECTIONS
        return Worker.Stuck.TOOLS if len(abandoned()) >= MAX_ABANDONED_TOOLS else ""

    def _pool_is_used_up(self) -> bool:
        """Whether threads wait for a connection, and none has come back for half a lease."""
        stats, now = self.pool.get_stats() if self.pool else {}, time.monotonic()
        if stats.get("pool_available") or not stats.get("requests_waiting") or stats.get("usage_ms") != self.pool_usage:
            self.pool_usage, self.pool_worked_at = stats.get("usage_ms"), now
        return now - self.pool_worked_at > config().lease_seconds / 2

    def _report(self, cause: str) -> None:
        if cause and cause != slots().stuck:
            # This raises if the database is down, which is not this worker's fault.
            Worker.objects.exists()
            logger.error("This worker is stuck, and takes no runs until it recovers. %s.", Worker.Stuck(cause).label)
        elif not cause:
            logger.warning("This worker has recovered, and takes runs again.")
        slots().stuck = cause
        self.save_heartbeat()
