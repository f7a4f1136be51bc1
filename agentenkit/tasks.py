import uuid

from celery import shared_task

from agentenkit import db
from agentenkit.worker.app import TASK
from agentenkit.worker.slots import slots


# `acks_late` keeps a worker from taking more tasks than it has threads. Nothing relies on redelivery.
@shared_task(name=TASK, ignore_result=True, acks_late=True)
def advance(thread_id: str, run_id: str, background: bool) -> None:
    """A wake-up. Losing or doubling one changes nothing."""
    try:
        slots().run(uuid.UUID(thread_id), uuid.UUID(run_id), background=background)
    finally:
        db.close_connections()
