"""Celery's pool base class, router and consumer, which it lists as internal."""

from typing import Any

from celery import Celery
from celery.concurrency.base import BasePool, apply_target

from agentenkit.utils.background import start_thread


class DaemonPool(BasePool):
    """Celery's own threads would hold up the server's exit and its reloader, and need our app to be the default."""

    signal_safe = False

    def on_apply(self, target: Any, args: Any, kwargs: Any, callback: Any, accept_callback: Any, **_: Any) -> None:
        def apply() -> None:
            self.app.set_current()
            apply_target(target, args, kwargs, callback, accept_callback)

        start_thread("run", apply)


def routed_queue(app: Celery, task: str) -> str:
    return str(app.amqp.router.route({}, task)["queue"].name)


def consumed_queues(worker: Any) -> set[str]:
    return set(worker.app.amqp.queues.consume_from)


def is_prefork(worker: Any) -> bool:
    return "prefork" in worker.pool_cls.__module__


def add_queue(consumer: Any, name: str) -> None:
    """Can be called from any thread."""
    consumer.call_soon(consumer.add_task_queue, name)


def check_worker(worker: Any) -> None:
    """Exit if Celery has changed. It only logs a signal handler's exception, so the worker would run no agents."""
    try:
        _ = consumed_queues(worker), is_prefork(worker), routed_queue(worker.app, "any")
        _ = worker.consumer.call_soon, worker.consumer.add_task_queue
    except (AttributeError, LookupError, TypeError) as error:
        raise SystemExit(f"agentenkit does not work with this version of Celery: {error!r}") from error
