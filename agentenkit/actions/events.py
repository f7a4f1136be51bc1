"""The host's code speaks to runs and pages."""

from functools import partial
from typing import Any

from django.db import transaction
from django.utils.translation import gettext as _

from agentenkit import bus, values
from agentenkit.context.run_context import event_of
from agentenkit.models import SentEvent, Thread
from agentenkit.models.event import digest
from agentenkit.transitions import calls, threads
from agentenkit.transitions.change import changing, post_on_commit


def send_event(name: str, *, key: object, data: Any) -> bool:
    fields = {"name": values.clean_text(name)[:200], "data": values.bounded_json(data, _("The event's data"))}
    event, first = SentEvent.objects.get_or_create(key=digest(name, key), defaults=fields)
    if first:
        # Not before the commit: the caller's transaction must not hold threads' locks. A sweeper stands by.
        transaction.on_commit(partial(calls.deliver, event.key), robust=True)
    return first


def emit(thread: Thread, name: str, value: Any, *, durable: bool) -> None:
    name, value = event_of(name, value)
    if durable:
        with changing(thread.pk) as change:
            threads.emit(change, name, value)
    else:
        post_on_commit(bus.Live(str(thread.pk), name, values.dumps(value)))
