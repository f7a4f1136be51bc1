import gc
import logging
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from agentenkit import llm
from agentenkit.compat import greenlets
from agentenkit.conf import config, is_embedded
from agentenkit.worker.app import WORKER_OPTIONS, celery_app, queue_name
from agentenkit.worker.lifecycle import NO_THREADS, agent_queues, serve_only


class Command(BaseCommand):
    help = "Runs agents: a Celery worker with a thread for each run, and no other tasks. SIGTERM drains it."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--threads", type=int, help="How many runs at once. Default: the WORKER_THREADS setting.")
        parser.add_argument("--queues", help="Celery queues, with commas between. Default: those of all agents.")

    def handle(self, *args: Any, threads: int | None, queues: str | None, verbosity: int, **options: Any) -> None:
        if is_embedded():
            raise CommandError(
                "No broker is configured, so the web process runs agents by itself. "
                'For separate workers, set CELERY_BROKER_URL = "redis://…" and CHANNEL_LAYERS.'
            )
        if library := greenlets.patched_by():
            raise CommandError(NO_THREADS % library)
        app = celery_app()
        app.set_default()
        app.conf.update(
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            worker_enable_prefetch_count_reduction=False,
            # Either would let the host's tasks reach this worker.
            worker_direct=False,
            worker_enable_remote_control=False,
        )
        if verbosity < 2:
            # These log several lines for each run and model call.
            for name in ("celery.worker.strategy", "celery.app.trace", "httpx2"):
                logging.getLogger(name).setLevel(logging.WARNING)
        llm.warm(config().models.values())
        names = [name.strip() for name in queues.split(",")] if queues else sorted(set(map(queue_name, agent_queues())))
        # Not `worker_main`: Celery's command line and its plugins take 8 MB.
        worker = app.Worker(
            pool_cls="threads",
            concurrency=threads or config().worker_threads,
            queues=serve_only(names),
            loglevel="INFO",
            **WORKER_OPTIONS,
        )
        # What is loaded by now lives as long as the process, so the garbage collector need not scan it again.
        gc.collect()
        gc.freeze()
        worker.start()
        raise SystemExit(worker.exitcode)
