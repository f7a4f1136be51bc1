"""What a host's Celery app needs to know of us. The engine is imported only in a worker."""

import uuid
from collections.abc import Sequence
from importlib import import_module

from celery import shared_task, signals

from agentenkit import db

TASK = "agentenkit.advance"


@signals.worker_init.connect
def connect_worker_signals(**kwargs: object) -> None:
    import_module("agentenkit.worker.lifecycle")
    import_module("agentenkit.worker.limits")


# `acks_late` keeps a worker from taking more tasks than it has threads. Nothing relies on redelivery.
@shared_task(name=TASK, ignore_result=True, acks_late=True)
def advance(thread_id: str, run_id: str, background: bool, groups: Sequence[str] = ()) -> None:
    """A wake-up. Losing or doubling one changes nothing."""
    from agentenkit.worker.slots import slots

    try:
        slots().run(uuid.UUID(thread_id), uuid.UUID(run_id), background=background, groups=groups)
    finally:
        db.close_connections()
