"""Starts the sweeper in any Celery worker, the host's own included, and drains on SIGTERM."""

import logging
import math
from collections.abc import Collection
from typing import Any

from celery import signals
from kombu import Queue

from agentenkit import db, llm
from agentenkit.compat import celery as compat
from agentenkit.compat import greenlets
from agentenkit.conf import config
from agentenkit.definitions.agents import registry
from agentenkit.engine.lease_renewer import draining
from agentenkit.utils.background import start_thread
from agentenkit.worker.app import celery_app, queue_name, site_queue
from agentenkit.worker.outbox import outbox
from agentenkit.worker.slots import slots
from agentenkit.worker.sweeper import Sweeper

logger = logging.getLogger(__name__)

NO_THREADS = (
    "This process runs no agents: %s has replaced its threads. "
    'With CELERY_BROKER_URL set, run "manage.py agentenkit_worker" without it, or a prefork Celery worker.'
)

# Set in the main process, and inherited by a prefork worker's children.
_worker: Any = None
# The agents' queues that this worker serves. A worker for the host's other queues has none.
_queues: set[str] = set()


def agent_queues() -> set[str]:
    return {"", *(agent.queue for agent in registry.values())}


def start_sweeping(threads: int, queues: set[str] | None) -> None:
    slots().threads = threads
    start_thread("sweeper", Sweeper(outbox().put, queues).run)


def serve_only(names: Collection[str]) -> list[str]:
    """For `agentenkit_worker`, which consumes only the queues that this returns. It waits for the database."""
    _queues.update(_served_by(names))
    queues = _site_queues(names)
    for queue in queues:
        compat.define_queue(celery_app(), queue)
    return [queue.name for queue in queues]


def _served_by(names: Collection[str]) -> set[str]:
    return {queue for queue in agent_queues() if queue_name(queue) in names}


def _site_queues(names: Collection[str]) -> list[Queue]:
    return db.retry_on_db_error(lambda: list(map(site_queue, names)), seconds=math.inf)


@signals.celeryd_after_setup.connect
def prepare_worker(instance: Any, **kwargs: object) -> None:
    global _worker
    compat.check_worker(_worker := instance)
    draining.share_with_forks()
    _queues.update(_served_by(compat.consumed_queues(instance)))
    if _queues and (library := greenlets.patched_by()):
        # The worker goes on, for the host's own tasks.
        logger.error(NO_THREADS, library)
        _queues.clear()
    if _queues:
        # Otherwise each child process would spend seconds of its first run on imports.
        llm.warm(config().models.values())


@signals.worker_process_init.connect
def start_sweeper_in_child(**kwargs: object) -> None:
    if _queues and compat.is_prefork(_worker):
        start_sweeping(1, _queues)


@signals.worker_ready.connect
def on_worker_ready(sender: Any, **kwargs: object) -> None:
    def consume_site_queues() -> None:
        for queue in _site_queues(set(map(queue_name, _queues))):
            compat.add_queue(sender, queue.name)

    if _queues:
        if not compat.is_prefork(_worker):
            start_sweeping(_worker.concurrency, _queues)
        # On a thread, so that the host's own tasks do not wait while the database is down.
        start_thread("queues", consume_site_queues)


@signals.worker_shutting_down.connect
def drain(**kwargs: object) -> None:
    draining.begin()
