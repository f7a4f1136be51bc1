"""What follows when the host deletes a user, or a thread's subject."""

from contextlib import suppress
from typing import Any

from django.apps import apps
from django.contrib.auth import get_user_model
from django.db.models import Model
from django.db.models.base import ModelBase
from django.db.models.signals import pre_delete

from agentenkit.actions.erasure import erase_user, has_data
from agentenkit.actions.threads import remove_thread
from agentenkit.definitions.agents import registry
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.models import Thread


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


def _kinds_of(model: type[Model]) -> list[type[Model]]:
    """With its proxies and children, since a signal and a subject's key name the very class that was used."""
    return [each for each in apps.get_models() if issubclass(each, model._meta.concrete_model or model)]


def _erase_deleted_user(instance: User, **kwargs: Any) -> None:
    if has_data(instance):
        erase_user(instance)


def _delete_threads_about(sender: type[Model], instance: Model, **kwargs: Any) -> None:
    keys = [f"{model._meta.label_lower}:{instance.pk}" for model in _kinds_of(sender)]
    for thread in Thread.objects.filter(subject__in=keys).exclude(subject="").only("pk"):
        with suppress(Refused):
            remove_thread(thread)
