"""Celery's pool base class, router, consumer and requests, which it lists as internal."""

from typing import Any

from celery import Celery
from celery.concurrency.base import BasePool, apply_target
from kombu import Queue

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


def replace_time_limits(consumer: Any, request: Any, seconds: int) -> None:
    """If a limit applies to the request, from any of Celery's sources, give it this one instead."""
    owners = request.task, consumer.controller
    if any(request.time_limits) or any(owner.time_limit or owner.soft_time_limit for owner in owners):
        request.time_limits = seconds, seconds


def acknowledge_within(consumer: Any, request: Any, seconds: float) -> None:
    """A request that has ended by then is not acknowledged twice."""

    def acknowledge() -> None:
        request.acknowledge()
        # That is sent on the event loop's next turn, which only a timer brings about before ten seconds are up.
        consumer.timer.call_after(0.01, lambda: None)

    consumer.timer.call_after(seconds, acknowledge)


def as_declared(app: Celery, queue: Queue) -> Queue:
    """With the arguments that the app's workers add to a queue. RabbitMQ refuses two declarations that differ."""
    declared: Queue = app.amqp.Queues([queue])[queue.name]
    return declared


def define_queue(app: Celery, queue: Queue) -> None:
    app.amqp.queues.add(queue)


def check_worker(worker: Any) -> None:
    """Exit if Celery has changed. It only logs a signal handler's exception, so the worker would run no agents."""
    from celery.worker.request import Request

    try:
        _ = consumed_queues(worker), is_prefork(worker), routed_queue(worker.app, "any")
        _ = worker.consumer.call_soon, worker.consumer.add_task_queue, worker.consumer.timer.call_after
        _ = worker.time_limit, worker.soft_time_limit, Request.time_limits, Request.acknowledge
    except (AttributeError, LookupError, TypeError) as error:
        raise SystemExit(f"agentenkit does not work with this version of Celery: {error!r}") from error
