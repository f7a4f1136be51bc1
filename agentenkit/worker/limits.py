"""Keeps the time limits of the host's Celery and of its broker from ending a run, which has limits of its own."""

from typing import Any

from celery import signals

from agentenkit.compat import celery as compat
from agentenkit.conf import is_embedded
from agentenkit.tasks import TASK
from agentenkit.worker.app import on_redis

# Celery reads 0 and None as "use the default". It keeps each task's timer in memory until it is due, hence no longer.
TIME_LIMIT_SECONDS = 7 * 24 * 3600
ACKNOWLEDGE_SECONDS = 3


@signals.task_received.connect
def lift_limits(sender: Any, request: Any, **kwargs: object) -> None:
    if request.name != TASK or is_embedded():
        return
    compat.replace_time_limits(sender, request, TIME_LIMIT_SECONDS)
    # RabbitMQ disconnects a worker that holds a message for too long. Redis only sends it again, which is harmless.
    if not on_redis(sender.app):
        compat.acknowledge_within(sender, request, ACKNOWLEDGE_SECONDS)
