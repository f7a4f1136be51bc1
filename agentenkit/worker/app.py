import threading
from functools import cache
from typing import Any

from celery import Celery
from celery.app import app_or_default
from django.conf import settings
from kombu import Exchange, Queue

from agentenkit.compat.celery import as_declared, routed_queue
from agentenkit.conf import is_embedded
from agentenkit.db.site_id import site_id
from agentenkit.tasks import TASK
from agentenkit.utils.background import per_process

WORKER_OPTIONS: dict[str, Any] = {
    "prefetch_multiplier": 1,
    "without_gossip": True,
    "without_mingle": True,
    "without_heartbeat": True,
}

# Acquired, and never released, by the thread that starts this process's embedded worker.
embedded_started = per_process(threading.Lock)


@cache
def celery_app() -> Celery:
    """The host's app if it has one, with a broker. Otherwise our own."""
    # If the host has no app, Celery makes one named "default".
    if (host := app_or_default()).main != "default" and not is_embedded():
        return host
    app = Celery("agentenkit", set_as_current=False, fixups=[])
    if is_embedded():
        app.conf.update(
            broker_url="memory://localhost/",
            broker_transport_options={"polling_interval": 0.01},
            task_default_queue="agentenkit",
            worker_enable_remote_control=False,
        )
    else:
        app.config_from_object(settings, namespace="CELERY")
        if on_redis(app):
            # Redis need not keep a copy of each unacknowledged wake-up, since sweepers replace lost ones.
            app.conf.update(broker_transport_options={"ack_emulation": False, **app.conf.broker_transport_options})
        # A route and not the default queue, so that a host's task that a tool sends still goes to the host's workers.
        routes = app.conf.task_routes or ()
        routes = routes if isinstance(routes, list | tuple) else [routes]
        app.conf.update(task_routes=[*routes, {TASK: {"queue": "agentenkit"}}])
    return app


def on_redis(app: Celery) -> bool:
    return str(app.conf.broker_url).startswith(("redis", "sentinel"))


def queue_name(queue: str) -> str:
    """Where the runs of an agent with this `queue` go."""
    return queue or routed_queue(celery_app(), TASK)


def site_queue(name: str) -> Queue:
    """Where the wake-ups for the queue `name` go. It holds no task of the host's, and none of another site's."""
    return _queue(celery_app(), f"{name}.{site_id()}")


@cache
def _queue(app: Celery, name: str) -> Queue:
    return as_declared(app, Queue(name, Exchange(name), routing_key=name))
