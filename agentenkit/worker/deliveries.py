"""A worker's threads for `Agent.deliver`: one for each conversation that has something to deliver."""

import logging
import threading
import time
import uuid
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

from agentenkit import db
from agentenkit.conf import config
from agentenkit.db.limits import Borrower, tool_connections
from agentenkit.definitions.agents import registry
from agentenkit.engine import delivery
from agentenkit.engine.lease_renewer import draining
from agentenkit.engine.tool_attempts import abandoned
from agentenkit.models import Delivery, Thread
from agentenkit.utils.background import per_process, start_thread
from agentenkit.utils.shares import Shares

logger = logging.getLogger(__name__)

THREADS = 100
BATCH = 200


@dataclass(eq=False)
class _Task:
    thread_id: uuid.UUID
    borrower: Borrower
    # The delivery whose lease it holds.
    current: Delivery | None = None


class Deliverer:
    def __init__(self) -> None:
        # The agents' queues that this process serves, or None for all. Only a worker serves any.
        self.queues: Collection[str] | None = ()
        self._tasks: set[_Task] = set()
        self._shares = Shares()
        self._lock = threading.Lock()

    def sweep(self) -> None:
        """Makes no query unless an agent defines `deliver`."""
        with self._lock:
            for task in list(self._tasks):
                if task.current and task.borrower.deadline < time.monotonic():
                    # Python cannot interrupt a hook that hangs. Its lease lapses, and another attempt begins.
                    logger.error("Delivering to the thread %s took over %s seconds.", task.thread_id, delivery.TIMEOUT)
                    self._release(task)
                    abandoned().add(task)
            held = [current for task in self._tasks if (current := task.current)]
        delivery.renew(held, config().lease_seconds)
        # One query for each agent, so that one's backlog does not hide the others'.
        for name in filter(self._serves, list(registry)):
            found = delivery.due().filter(thread__agent=name).select_related("thread").order_by("due_at")
            for each in found.only("thread__agent", "thread__scope", "thread__user", "thread__visitor")[:BATCH]:
                self.start(each.thread)

    def _serves(self, name: str) -> bool:
        agent = registry[name]
        return agent.overrides("deliver") and (self.queues is None or agent.queue in self.queues)

    def start(self, thread: Thread) -> None:
        """Without room it does nothing, and a later sweep finds the delivery."""
        if draining or not self._serves(thread.agent):
            return
        names = [f"DELIVERY/{thread.agent}", thread.scope, thread.owner]
        groups = ["/".join(names[: at + 1]) for at, name in enumerate(names) if name]
        with self._lock:
            if not self._shares.room(THREADS - self._shares.total, groups):
                return
            self._tasks.add(task := _Task(thread.pk, Borrower(groups)))
            self._shares.add(groups, 1)
        start_thread("deliver", partial(self._run, task))

    def _release(self, task: _Task) -> None:
        if task in self._tasks:
            self._tasks.remove(task)
            self._shares.add(task.borrower.groups, -1)

    def _run(self, task: _Task) -> None:
        try:
            with tool_connections().applied(task.borrower):
                while task in self._tasks and not draining and self._deliver_next(task):
                    pass
        except Exception:
            logger.exception("Deliveries to the thread %s were interrupted, and will be tried again.", task.thread_id)
        finally:
            with self._lock:
                self._release(task)
                abandoned().discard(task)
            db.close_connections()

    def _deliver_next(self, task: _Task) -> bool:
        if (claimed := delivery.claim(task.thread_id, config().lease_seconds)) is None:
            return False
        task.borrower.expires, task.borrower.waited = time.monotonic() + delivery.TIMEOUT, 0
        task.current = claimed
        delivered = delivery.attempt(claimed)
        task.current = None
        if not delivered:
            delivery.postpone(claimed)
        return delivered


deliverer = per_process(Deliverer)
