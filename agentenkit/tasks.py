import uuid

from celery import shared_task

from agentenkit import db
from agentenkit.worker.app import TASK
from agentenkit.worker.slots import slots


# Acknowledged late so that a worker takes no more than it has threads for, not to have it delivered again.
@shared_task(name=TASK, ignore_result=True, acks_late=True)
def advance(thread_id: str, run_id: str, background: bool) -> None:
    """A wake-up. Losing or doubling one changes nothing."""
    try:
        slots().work(uuid.UUID(thread_id), uuid.UUID(run_id), background=background)
    finally:
        db.close_connections()
