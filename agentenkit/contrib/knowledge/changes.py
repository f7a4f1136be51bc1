"""Notes which rows were saved or deleted, without making the host wait. A note that is lost costs only time: the next
scan finds the row.
"""

import atexit
import logging
import os
import threading
import time
from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.core import mail
from django.db import connections, transaction
from django.db.models import Model
from django.db.models.signals import post_delete, post_save

if TYPE_CHECKING:
    from agentenkit.contrib.knowledge.base import Knowledge

logger = logging.getLogger(__name__)

GATHER_SECONDS = 0.1
MAX_WAITING = 100_000
EXIT_SECONDS = 2


def key_of(model: type[Model], pk: Any) -> str:
    return str(model._meta.pk.get_db_prep_value(pk, connections["default"]))


def _save(changes: set[tuple[str, str]]) -> None:
    from agentenkit.contrib.knowledge.models import Change
    from agentenkit.db.sqlite import giving_way

    try:
        with giving_way(), transaction.atomic():
            Change.objects.using("default").bulk_create([Change(name=name, key=key) for name, key in changes], 500)
    except Exception as error:
        logger.warning("Changed rows could not be noted, and will be found by the next scan: %r", error)


class Writer:
    """Saves the notes on a thread, which runs only while there are some."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.waiting: set[tuple[str, str]] = set()
        self.thread: threading.Thread | None = None
        self.lock = threading.Lock()

    def add(self, name: str, key: str) -> None:
        # Django's test runner sets this. A thread that writes would disturb the host's tests.
        if hasattr(mail, "outbox"):
            _save({(name, key)})
            return
        with self.lock:
            if len(self.waiting) < MAX_WAITING:
                self.waiting.add((name, key))
            if not self.thread:
                thread = threading.Thread(target=self._run, name="agentenkit-changes", daemon=True)
                thread.start()
                self.thread = thread

    def _run(self) -> None:
        while True:
            time.sleep(GATHER_SECONDS)
            with self.lock:
                changes, self.waiting = self.waiting, set()
                if not changes:
                    self.thread = None
                    return
            _save(changes)
            connections.close_all()

    def finish(self) -> None:
        if thread := self.thread:
            thread.join(EXIT_SECONDS)


writer = Writer()
os.register_at_fork(after_in_child=writer.reset)
atexit.register(writer.finish)


def _shares_rows(one: Any, other: Any) -> bool:
    """A signal names the exact class, which may be a proxy, a subclass or a parent, such as Wagtail's `Page`."""
    one, other = one._meta.concrete_model, other._meta.concrete_model
    return issubclass(one, other) or issubclass(other, one)


def watch(knowledge: type["Knowledge"]) -> None:
    # The system checks report a wrong `model`.
    if getattr(knowledge, "model", None) in (models := apps.get_models()):
        for model in models:
            if _shares_rows(model, knowledge.model):
                post_save.connect(_on_change, model)
                post_delete.connect(_on_change, model)


def _on_change(sender: type[Model], instance: Model, using: str, **kwargs: Any) -> None:
    from agentenkit.contrib.knowledge.base import registry

    for name, knowledge in registry.items():
        try:
            model = knowledge.model
            if _shares_rows(sender, model):
                # A subclass may have a primary key of its own.
                pk = getattr(instance, model._meta.pk.attname, instance.pk)
                _note_on_commit(name, key_of(model, pk), using)
        except Exception as error:
            logger.warning("A changed row could not be noted, and will be found by the next scan: %r", error)


def _note_on_commit(name: str, key: str, using: str) -> None:
    transaction.on_commit(lambda: writer.add(name, key), using, robust=True)
