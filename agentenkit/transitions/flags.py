"""Why a thread is worth reading. Flags are columns of its row, so setting one costs a transition no statement."""

import uuid

from django.utils import timezone

from agentenkit.models import Event, Thread
from agentenkit.transitions.change import Change


def add(change: Change, flag: Thread.Flag, run_id: uuid.UUID | None = None) -> None:
    """For a transition that records an event of its own. By default it is about the thread's latest run."""
    thread = change.thread
    if not thread.trial:
        latest = {"flagged_at": timezone.now(), "flagged_run_id": run_id or thread.run_id}
        change.update(thread, flags=thread.flags | flag, **latest)


def remove(change: Change, flag: Thread.Flag) -> None:
    thread = change.thread
    left = thread.flags & ~flag
    change.update(thread, flags=left, flagged_at=thread.flagged_at if left else None)


def clear(change: Change) -> None:
    change.update(change.thread, flags=0, flagged_at=None, reviewed_at=timezone.now())
    change.record(Event.Type.REVIEWED)
