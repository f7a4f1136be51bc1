"""Events that the host's code sends to waiting runs and to pages."""

import uuid
from contextlib import suppress
from typing import Any

from django.db import transaction
from django.utils.translation import gettext as _

from agentenkit import bus
from agentenkit.actions import run_checks
from agentenkit.context.run_context import clean_event
from agentenkit.errors import Refused
from agentenkit.models import LedgerEntry, Run, SentEvent, Thread
from agentenkit.models.event import event_key
from agentenkit.telemetry import logs
from agentenkit.transitions import calls, redactions, sent_events, threads
from agentenkit.transitions.change import lock_thread, post_on_commit
from agentenkit.utils import values


def send_event(name: str, *, key: object, data: Any, scope: str | None = None) -> bool:
    if run_checks.current_trial():
        return False
    run_id = logs.current_run_id() or None
    thread_id, thread_scope = _thread_of(run_id) if run_id else (None, "")
    scope = thread_scope if scope is None else str(scope)
    content = {"name": values.clean_text(name)[:200], "data": values.bounded_json(data, _("The event's data"))}
    # A removal cancels the run but cannot stop its tool, which may still hold the removed text.
    if run_id and redactions.removed_since_end(run_id):
        content = redactions.BLANK_EVENT
    if scope:
        sent_events.move_older_waits(name, key, scope)
    fields = content | {"scope": values.clean_text(scope), "thread_id": thread_id, "run_id": run_id}
    event, first = SentEvent.objects.get_or_create(key=event_key(name, key, scope), defaults=fields)
    if first:
        # After the commit, because the caller's transaction must not hold thread locks. The sweeper is the fallback.
        transaction.on_commit(lambda: _deliver(event), robust=True)
    return first


def _thread_of(run_id: str) -> tuple[uuid.UUID | None, str]:
    """The id and scope of the run's thread. The ledger has them if the thread was deleted while a tool ran."""
    return (
        Run.objects.filter(pk=run_id).values_list("thread_id", "thread__scope").first()
        or LedgerEntry.objects.filter(pk=logs.current_root_id()).values_list("thread_id", "scope").first()
        or (None, "")
    )


def _deliver(event: SentEvent) -> None:
    if event.thread_id and event.run_id:
        # Wait for a removal that is in progress: it may have searched before this event was committed.
        with suppress(Refused), lock_thread(event.thread_id):
            pass
        if redactions.removed_since_end(event.run_id):
            redactions.blank_events(SentEvent.objects.filter(pk=event.pk))
    calls.deliver(event.key)
    sent_events.warn_of_missed_waits(event)


def emit(thread: Thread, name: str, value: Any, *, durable: bool) -> None:
    name, value = clean_event(name, value)
    if durable:
        with lock_thread(thread.pk) as change:
            threads.emit(change, name, value)
    else:
        post_on_commit(bus.Live(str(thread.pk), name, values.dumps(value)))
