"""Sends wake-ups from a thread of its own, so that a broker that is slow or down never blocks a request."""

import itertools
import logging
import queue
import time
from typing import NamedTuple

from agentenkit.conf import is_embedded
from agentenkit.engine.inline import driving
from agentenkit.engine.lease_renewer import draining
from agentenkit.models import Run
from agentenkit.tasks import TASK
from agentenkit.telemetry.outages import OutageLog
from agentenkit.utils.background import per_process, start_thread
from agentenkit.worker.app import celery_app, embedded_started, on_redis, queue_name, site_queue

logger = logging.getLogger(__name__)

MAX_WAITING = 2000
# Sweepers wake the rest as workers have room, so that a large batch is never queued ahead of a person's message.
BACKGROUND_PER_SECOND = 50


class WakeUp(NamedTuple):
    priority: int
    number: int
    thread: str
    run: str
    queue: str
    groups: list[str]


class Outbox:
    def __init__(self) -> None:
        self.waiting: queue.PriorityQueue[WakeUp] = queue.PriorityQueue()
        self.numbers = itertools.count()
        self.second, self.background = 0, 0
        start_thread("outbox", self._send_forever)

    def put(self, run: Run) -> None:
        if self.waiting.qsize() < MAX_WAITING:
            # A run that has lost its worker is resumed whatever its share.
            ids, groups = (str(run.thread_id), str(run.pk)), [] if run.crashes else run.groups
            self.waiting.put(WakeUp(int(run.priority), next(self.numbers), *ids, run.queue, groups))

    def is_over_background_rate(self) -> bool:
        second = int(time.monotonic())
        self.second, self.background = second, self.background + 1 if second == self.second else 1
        return self.background > BACKGROUND_PER_SECOND

    def _send_forever(self) -> None:
        outage = OutageLog(logger, "The broker is away, so runs wait for a sweeper")
        while True:
            with outage:
                _send(self.waiting.get())
            if outage.failing:
                # Drop the waiting ones, since each would hit the same error. Sweepers send them again.
                self.waiting = queue.PriorityQueue()


def _send(wake_up: WakeUp) -> None:
    app = celery_app()
    app.send_task(
        TASK,
        (wake_up.thread, wake_up.run, wake_up.priority == Run.Priority.BACKGROUND, wake_up.groups),
        queue=None if is_embedded() else site_queue(queue_name(wake_up.queue)),  # type: ignore[arg-type]
        # Redis takes the lowest number first, in steps of three. Other brokers differ, and get none.
        priority=wake_up.priority * 3 if on_redis(app) else None,
        serializer="json",
        ignore_result=True,
        retry=False,
    )


outbox = per_process(Outbox)


def wake_worker(run: Run) -> None:
    if driving.get() or (is_embedded() and (draining or not embedded_started().locked())):
        return
    if not (run.priority == Run.Priority.BACKGROUND and outbox().is_over_background_rate()):
        outbox().put(run)
