"""Deletes threads and user data when the host deletes a user or a thread's subject."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from django.apps import apps
from django.contrib.auth import get_user_model
from django.db import transaction
from django.db.models import Model, QuerySet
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

# The labels of the models whose deletion also deletes the threads about them.
connected_labels: set[str] = set()


def connect_delete_signals() -> None:
    """Called once every agent is known."""
    for model in _with_subclasses(get_user_model()):
        pre_delete.connect(_erase_deleted_user, model)
    for subject in {get_user_model(), *(agent.subject_model for agent in registry.values())}:
        # A `subject_model` that is not a model is reported later, by the system checks.
        if isinstance(subject, ModelBase):
            delete_threads_with(subject)


def delete_threads_with(subject_model: type[Model]) -> None:
    """Delete threads when their subject is deleted. Opt-in, since a receiver for all models slows every deletion."""
    for model in _with_subclasses(subject_model):
        pre_delete.connect(_delete_threads_about, model)
        connected_labels.add(model._meta.label_lower)


def _with_subclasses(model: type[Model]) -> list[type[Model]]:
    """The model with its proxies and subclasses, since signals and subject keys name the exact class."""
    return [each for each in apps.get_models() if issubclass(each, model._meta.concrete_model or model)]


def threads_about(model: type[Model], subjects: Collection[Model]) -> QuerySet[Thread]:
    keys = [f"{each._meta.label_lower}:{subject.pk}" for each in _with_subclasses(model) for subject in subjects]
    return Thread.objects.filter(subject__in=keys).exclude(subject="")


@on_primary()
def _erase_deleted_user(instance: User, **kwargs: Any) -> None:
    if has_data(instance):
        # Lock the user before the threads, as in `_delete_threads_about`: an atomic tool may lock the user too.
        load_subject(subject_key(instance), lock=True)
        erase_user(instance)


@on_primary()
def _delete_threads_about(sender: type[Model], instance: Model, **kwargs: Any) -> None:
    threads = threads_about(sender, [instance])
    if run_id := logs.current_run_id():
        # If a tool deletes its own thread's subject, keep that thread, so that the person sees what happened.
        threads = threads.exclude(pk__in=Run.objects.filter(pk=run_id, ended_at=None).values("thread"))
    for thread in threads.only("subject"):
        with suppress(Refused), transaction.atomic():
            # Lock the subject before the thread, as an atomic tool does. The other order could deadlock.
            load_subject(thread.subject, lock=True)
            remove_thread(thread)
