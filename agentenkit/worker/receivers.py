"""Signal receivers that import Celery and the engine only when they are first needed."""

from collections.abc import Mapping
from typing import Any

from django.core.signals import request_started
from django.dispatch import receiver

from agentenkit import signals
from agentenkit.conf import is_embedded
from agentenkit.models import Run, Thread


@receiver(request_started)
def start_embedded_worker(sender: type, scope: Mapping[str, Any] | None = None, **kwargs: object) -> None:
    from django.core.handlers.asgi import ASGIHandler
    from django.core.handlers.wsgi import WSGIHandler

    # Skip tests: Django's test client has other handlers, and Channels' communicators name no server.
    if (
        isinstance(sender, type)
        and issubclass(sender, WSGIHandler | ASGIHandler)
        and (scope is None or "server" in scope)
        and is_embedded()
    ):
        from agentenkit.worker import embedded

        embedded.start()


@receiver(signals.run_queued)
def wake_worker(run: Run, **kwargs: object) -> None:
    from agentenkit.worker import outbox

    outbox.wake_worker(run)


@receiver(signals.delivery_added)
def start_delivering(thread: Thread, **kwargs: object) -> None:
    """A worker starts at once. What another process adds, a worker finds with its next sweep."""
    from agentenkit.engine.inline import driving
    from agentenkit.worker.deliveries import deliverer

    if not driving.get():
        deliverer().start(thread)
