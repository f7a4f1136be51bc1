"""Starts the sweeper in any Celery worker, the host's own included, and drains on SIGTERM."""

import math
from typing import Any

from celery import signals

from agentenkit import db, llm
from agentenkit.compat import celery as compat
from agentenkit.conf import config
from agentenkit.definitions.agents import registry
from agentenkit.engine.lease_renewer import draining
from agentenkit.utils.background import start_thread
from agentenkit.worker.app import on_redis, queue_name, site_queue
from agentenkit.worker.outbox import outbox
from agentenkit.worker.slots import slots
from agentenkit.worker.sweeper import Sweeper

# Set in the main process, and inherited by a prefork worker's children.
_worker: Any = None


def agent_queues() -> set[str]:
    return {"", *(agent.queue for agent in registry.values())}


def start_sweeping(threads: int, queues: set[str] | None) -> None:
    slots().threads = threads
    start_thread("sweeper", Sweeper(outbox().put, queues).run)


def _served_queues() -> set[str]:
    """The agents' queues that this worker consumes. A worker for the host's other queues has none."""
    consumed = compat.consumed_queues(_worker) if _worker else ()
    return {queue for queue in agent_queues() if queue_name(queue) in consumed}


@signals.celeryd_after_setup.connect
def prepare_worker(instance: Any, **kwargs: object) -> None:
    global _worker
    compat.check_worker(_worker := instance)
    draining.share_with_forks()
    if _served_queues():
        # Otherwise each child process would spend seconds of its first run on imports.
        llm.warm(config().models.values())


@signals.worker_process_init.connect
def start_sweeper_in_child(**kwargs: object) -> None:
    if (queues := _served_queues()) and compat.is_prefork(_worker):
        start_sweeping(1, queues)


@signals.worker_ready.connect
def on_worker_ready(sender: Any, **kwargs: object) -> None:
    def consume_site_queues() -> None:
        for queue in db.retry_on_db_error(lambda: list(map(site_queue, queues)), seconds=math.inf):
            compat.add_queue(sender, queue.name)

    if (queues := _served_queues()) and not compat.is_prefork(_worker):
        start_sweeping(_worker.concurrency, queues)
    if queues and on_redis(sender.app):
        # On a thread, so that the host's own tasks do not wait while the database is down.
        start_thread("queues", consume_site_queues)


@signals.worker_shutting_down.connect
def drain(**kwargs: object) -> None:
    draining.begin()
