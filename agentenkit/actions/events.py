"""The host's code speaks to runs and pages."""

from functools import partial
from typing import Any

from django.db import transaction
from django.utils.translation import gettext as _

from agentenkit import bus
from agentenkit.context.run_context import event_of
from agentenkit.models import Run, SentEvent, Thread
from agentenkit.models.event import event_key
from agentenkit.telemetry import logs
from agentenkit.transitions import calls, sent_events, threads
from agentenkit.transitions.change import lock_thread, post_on_commit
from agentenkit.utils import values


def send_event(name: str, *, key: object, data: Any, scope: str | None = None) -> bool:
    sender = _sending_run()
    scope = str(scope) if scope is not None else sender.thread.scope if sender else ""
    fields = {
        "name": values.clean_text(name)[:200],
        "scope": values.clean_text(scope),
        "data": values.bounded_json(data, _("The event's data")),
        "thread_id": sender and sender.thread_id,
        "run_id": sender and sender.pk,
    }
    if scope:
        sent_events.move_older_waits(name, key, scope)
    event, first = SentEvent.objects.get_or_create(key=event_key(name, key, scope), defaults=fields)
    if first:
        # Not before the commit: the caller's transaction must not hold threads' locks. A sweeper stands by.
        transaction.on_commit(partial(calls.deliver, event.key), robust=True)
        transaction.on_commit(lambda: sent_events.warn_of_missed_waits(event), robust=True)
    return first


def _sending_run() -> Run | None:
    """The run whose tool or hook is calling."""
    run_id = logs.current_run_id()
    return Run.objects.filter(pk=run_id).select_related("thread").only("thread__scope").first() if run_id else None


def emit(thread: Thread, name: str, value: Any, *, durable: bool) -> None:
    name, value = event_of(name, value)
    if durable:
        with lock_thread(thread.pk) as change:
            threads.emit(change, name, value)
    else:
        post_on_commit(bus.Live(str(thread.pk), name, values.dumps(value)))
