"""What follows when the host deletes a user, or a thread's subject."""

from contextlib import suppress
from typing import Any

from django.apps import apps
from django.contrib.auth import get_user_model
from django.db import transaction
from django.db.models import Model
from django.db.models.base import ModelBase
from django.db.models.signals import pre_delete

from agentenkit.actions.erasure import erase_user, has_data
from agentenkit.actions.threads import remove_thread
from agentenkit.db.routers import on_primary
from agentenkit.definitions.agents import registry
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.models import Run, Thread
from agentenkit.models.thread import load_subject, subject_key
from agentenkit.telemetry import logs

# The labels of the models whose threads go with them.
followed: set[str] = set()


def follow_deletions() -> None:
    """Called once every agent is known."""
    for model in _kinds_of(get_user_model()):
        pre_delete.connect(_erase_deleted_user, model)
    for subject in {get_user_model(), *(agent.subject_model for agent in registry.values())}:
        # Anything else is for the system checks, which come later.
        if isinstance(subject, ModelBase):
            delete_threads_with(subject)


def delete_threads_with(subject_model: type[Model]) -> None:
    """Have threads go with their subject. Not for every model at once: that would slow all the host's deletions."""
    for model in _kinds_of(subject_model):
        pre_delete.connect(_delete_threads_about, model)
        followed.add(model._meta.label_lower)


def _kinds_of(model: type[Model]) -> list[type[Model]]:
    """With its proxies and children, since a signal and a subject's key name the very class that was used."""
    return [each for each in apps.get_models() if issubclass(each, model._meta.concrete_model or model)]


@on_primary()
def _erase_deleted_user(instance: User, **kwargs: Any) -> None:
    if has_data(instance):
        # As in `_delete_threads_about`: the user may be a subject, or be saved by an atomic tool.
        load_subject(subject_key(instance), lock=True)
        erase_user(instance)


@on_primary()
def _delete_threads_about(sender: type[Model], instance: Model, **kwargs: Any) -> None:
    keys = [f"{model._meta.label_lower}:{instance.pk}" for model in _kinds_of(sender)]
    threads = Thread.objects.filter(subject__in=keys).exclude(subject="")
    if run_id := logs.current_run_id():
        # A tool deletes its own thread's subject. That thread stays, so that the person learns what happened.
        threads = threads.exclude(pk__in=Run.objects.filter(pk=run_id, ended_at=None).values("thread"))
    for thread in threads.only("subject"):
        with suppress(Refused), transaction.atomic():
            # The subject before the thread, as an atomic tool locks them. The other order could deadlock.
            load_subject(thread.subject, lock=True)
            remove_thread(thread)
