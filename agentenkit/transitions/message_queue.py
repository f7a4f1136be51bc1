"""Messages that were sent while their thread was busy.

Each is a run that keeps its message in `scheduled`, and takes no part in the thread until those before it have ended.
"""

from typing import Any

from django.db.models import QuerySet
from django.utils.translation import gettext as _

from agentenkit.errors import Refused
from agentenkit.models import Event, Run, Thread
from agentenkit.models.run import ACTIVE
from agentenkit.parts import File
from agentenkit.transitions import runs
from agentenkit.transitions.change import Change

MAX_MESSAGES = 10


def runs_of(thread: Thread) -> QuerySet[Run]:
    return among(Run.objects.filter(thread=thread.pk))


def among(found: QuerySet[Run]) -> QuerySet[Run]:
    """The runs of queued messages, in the order in which they will be answered."""
    return found.filter(status=Run.Status.QUEUED, scheduled__isnull=False, background=False).order_by("seq")


def add(change: Change, run: Run, prompt: str, files: list[File], state: dict[str, Any], **more: Any) -> Run:
    """`state` has the fields that the sender changed. `more` may have the message's `client_key` and the `page`."""
    thread = change.thread
    if thread.queued_messages >= MAX_MESSAGES:
        message = _("%s messages are already waiting. Remove one, or wait for an answer.") % MAX_MESSAGES
        raise Refused(message, reason="queue_full", retry_after=5)
    # With `had_access`, the engine checks the sender's access again when the run starts.
    change.add(run, scheduled=runs.pending(prompt, files, state) | more, seq=change.next_seq, had_access=True)
    change.update(thread, queued_messages=thread.queued_messages + 1)
    change.record(Event.Type.THREAD_UPDATED, run=run)
    return run


def skip_answers(change: Change) -> None:
    """The messages that wait now will join the conversation, but only a later one is answered."""
    if change.thread.queued_messages:
        runs_of(change.thread).update(stop_requested=True)


def activate_next(change: Change) -> Run | None:
    """Queue the first message's run for a worker, if the thread is free."""
    thread = change.thread
    # Not `thread.run`, which may be an instance from before the run ended.
    active = Run.objects.filter(thread=thread.pk, root=None, scheduled__isnull=True, status__in=ACTIVE)
    if not thread.queued_messages or thread.locked or active.exists():
        return None
    waiting = list(runs_of(thread))
    change.update(thread, queued_messages=len(waiting[1:]))
    if not waiting:
        return None
    runs.activate(change, waiting[0])
    return waiting[0]


def discard(change: Change, run: Run) -> None:
    """The message never joined the conversation, so nothing of it is kept."""
    change.update(run, scheduled=runs.pending("", [], {}), extra={})
    change.update(change.thread, queued_messages=max(change.thread.queued_messages - 1, 0))
