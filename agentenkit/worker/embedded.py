"""With no broker configured, a web process runs a real Celery worker on a thread, from its first request on."""

import atexit
import logging
import time
from functools import partial

from agentenkit import llm
from agentenkit.compat import greenlets
from agentenkit.compat.celery import DaemonPool
from agentenkit.conf import config, is_embedded
from agentenkit.engine.lease_renewer import draining
from agentenkit.utils.background import start_thread
from agentenkit.worker.app import WORKER_OPTIONS, celery_app, embedded_started
from agentenkit.worker.lifecycle import NO_THREADS, start_sweeping
from agentenkit.worker.slots import slots

logger = logging.getLogger(__name__)

# How long the process's exit waits for running tools. What is left then is recovered as after a crash.
EXIT_SECONDS = 3


def start() -> None:
    if not embedded_started().locked() and is_embedded() and embedded_started().acquire(blocking=False):
        if library := greenlets.patched_by():
            logger.error(NO_THREADS, library)
            return
        atexit.register(_drain)
        start_thread("worker", _work)


def _work() -> None:
    app, threads = celery_app(), config().worker_threads
    app.set_current()
    worker = app.WorkController(pool_cls=DaemonPool, concurrency=threads, **WORKER_OPTIONS)
    start_sweeping(threads, None)
    start_thread("warm", partial(llm.warm, config().models.values()))
    worker.start()


def _drain() -> None:
    draining.grace = 0
    draining.begin()
    deadline = time.monotonic() + EXIT_SECONDS
    while slots().busy and time.monotonic() < deadline:
        time.sleep(0.02)
