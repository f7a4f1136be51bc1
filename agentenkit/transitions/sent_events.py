"""Matches sent events to the waits that have the same name, key and scope."""

import logging
from typing import Any

from django.db.models import QuerySet
from django.dispatch import Signal, receiver

from agentenkit.models import Run, SentEvent, ToolCall
from agentenkit.models.event import event_key, in_any_scope

logger = logging.getLogger(__name__)

MAX_WARNINGS = 10

# Sent with the `call`, once its wait for an event has committed.
wait_began = Signal()


def key_to_wait_for(name: str, key: object, scope: str) -> str:
    """An event from before there were scopes matches any scope, unless another tenant has waited for it."""
    own, unscoped = event_key(name, key, scope), event_key(name, key, "")
    if scope and SentEvent.objects.filter(key=unscoped, scope=None).exists():
        scopes = set(_calls().filter(event_key=unscoped).values_list("thread__scope", flat=True))
        if (scope in scopes or not scopes) and not SentEvent.objects.filter(key=own).exists():
            return unscoped
    return own


def move_older_waits(name: str, key: object, scope: str) -> None:
    """A wait from before there were scopes gets the key of its thread's scope, when that event is sent."""
    waiting = _calls().filter(event_key=event_key(name, key, ""), status=ToolCall.Status.WAITING, thread__scope=scope)
    if older := [call.pk for call in waiting.only("wait") if "scope" not in call.wait]:
        ToolCall.objects.filter(pk__in=older).update(event_key=event_key(name, key, scope))


def events_of(runs: QuerySet[Run]) -> QuerySet[SentEvent]:
    """The events that these runs sent or waited for."""
    return SentEvent.objects.filter(key__in=keys_of(runs))


def keys_of(runs: QuerySet[Run]) -> list[str]:
    """The keys of `events_of`, and of awaited events that have not been sent yet."""
    sent = SentEvent.objects.filter(thread_id__in=runs.values("thread"), run_id__in=runs.values("pk"))
    awaited = _calls().filter(run__in=runs)
    return sorted({*sent.values_list("key", flat=True), *awaited.values_list("event_key", flat=True)})


def warn_of_missed_waits(event: SentEvent) -> None:
    """Two tenants may well use one key. Where only one side has a scope, it was probably forgotten."""
    waiting = _calls().filter(event_key__range=in_any_scope(event.key), status=ToolCall.Status.WAITING)
    for call in waiting.exclude(event_key=event.key).only("wait", "run")[:MAX_WARNINGS]:
        _warn_if_missed(event, call)


@receiver(wait_began)
def warn_of_missed_events(call: ToolCall, **kwargs: Any) -> None:
    sent = SentEvent.objects.filter(key__range=in_any_scope(call.event_key)).defer("data")
    if not sent.filter(key=call.event_key).exists():
        for event in (sent.exclude(scope__gt="") if call.wait["scope"] else sent)[:MAX_WARNINGS]:
            _warn_if_missed(event, call)


def _warn_if_missed(event: SentEvent, call: ToolCall) -> None:
    if "scope" in call.wait and not (event.scope and call.wait["scope"]):
        logger.warning(
            "The event %r was sent in the scope %r, so it does not reach the run %s, which waits for it in the scope "
            "%r. Give send_event and Wait the same scope=.",
            event.name,
            event.scope or "",
            call.run_id,
            call.wait["scope"],
        )


def _calls() -> QuerySet[ToolCall]:
    """Repeats the condition of the partial index on `event_key`, so that the index is used."""
    return ToolCall.objects.exclude(event_key="")
