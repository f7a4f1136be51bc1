"""Starts the sweeper in any Celery worker, the host's own included, and drains on SIGTERM."""

import math
from dataclasses import dataclass
from typing import Any

from celery import signals

from agentenkit import db, llm
from agentenkit.conf import config
from agentenkit.definitions.agents import registry
from agentenkit.engine.lease_renewer import draining
from agentenkit.utils.background import start_thread
from agentenkit.worker.app import on_redis, queue_name, site_queue
from agentenkit.worker.outbox import outbox
from agentenkit.worker.slots import slots
from agentenkit.worker.sweeper import Sweeper


@dataclass
class ThisWorker:
    """Noted in the parent, and inherited by a prefork worker's children."""

    controller: Any = None

    @property
    def forks(self) -> bool:
        return "prefork" in self.controller.pool_cls.__module__

    @property
    def queues(self) -> set[str]:
        """The agents' queues that it takes runs from. A worker for the host's other queues has none."""
        consumed = self.controller.app.amqp.queues.consume_from
        return {queue for queue in agent_queues() if queue_name(queue) in consumed}


this = ThisWorker()


def agent_queues() -> set[str]:
    return {"", *(agent.queue for agent in registry.values())}


def start_sweeping(threads: int, queues: set[str] | None) -> None:
    slots().threads = threads
    start_thread("sweeper", Sweeper(outbox().put, queues).run)


def _start(threads: int) -> None:
    if this.queues:
        start_sweeping(threads, this.queues)


@signals.celeryd_after_setup.connect
def before_the_pool(instance: Any, **kwargs: object) -> None:
    this.controller = instance
    draining.share_with_forks()
    if this.queues:
        # Or each child, and each that replaces one, would spend seconds of its first run on imports.
        llm.warm(config().models.values())


@signals.worker_process_init.connect
def in_a_child(**kwargs: object) -> None:
    if this.controller and this.forks:
        _start(1)


@signals.worker_ready.connect
def in_the_only_process(**kwargs: object) -> None:
    if this.controller and not this.forks:
        _start(this.controller.concurrency)


@signals.worker_ready.connect
def take_the_sites_queues(sender: Any, **kwargs: object) -> None:
    def add() -> None:
        for queue in db.retry_on_db_error(lambda: list(map(site_queue, this.queues)), seconds=math.inf):
            sender.call_soon(sender.add_task_queue, queue.name)

    if this.controller and on_redis(sender.app):
        # On a thread, so that the host's own tasks do not wait while the database is away.
        start_thread("queues", add)


@signals.worker_shutting_down.connect
def drain(**kwargs: object) -> None:
    draining.begin()
