"""Sends the app's reads to the primary. A lagging replica could show an answered card or a revoked permission."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from django.conf import settings
from django.contrib.auth import get_user_model
from django.core.signals import setting_changed
from django.db import DEFAULT_DB_ALIAS, router
from django.db.models import Model
from django.dispatch import receiver

from agentenkit.compat.django import reload_routers

_on_primary: ContextVar[bool] = ContextVar("agentenkit_on_primary", default=False)


@contextmanager
def on_primary() -> Iterator[None]:
    """Read the host's models from the primary database too. A context manager and a decorator."""
    token = _on_primary.set(True)
    try:
        yield
    finally:
        _on_primary.reset(token)


def _is_ours(model: type[Model] | Model | None) -> bool:
    """The core's models, and those of its contrib apps."""
    return model is not None and model._meta.app_label.partition("_")[0] == "agentenkit"


class PrimaryRouter:
    """Routes the app's models to the primary, and the host's models only inside `on_primary`."""

    def db_for_read(self, model: type[Model], **hints: Any) -> str | None:
        if not (_is_ours(model) or _is_ours(hints.get("instance")) or _on_primary.get()):
            return None
        primary = router.db_for_write(model, **hints)
        # A model that is not migrated there may exist only where it is read from, as in a warehouse.
        exists_on_primary = model._meta.managed and router.allow_migrate_model(primary, model)
        return primary if exists_on_primary or issubclass(model, get_user_model()) else None

    def db_for_write(self, model: type[Model], **hints: Any) -> str | None:
        return DEFAULT_DB_ALIAS if _is_ours(model) else None

    def allow_relation(self, one: Model, other: Model, **hints: Any) -> bool | None:
        """The host may hand us a user that it read from a replica."""
        return _is_ours(one) or _is_ours(other) or None


def host_routers() -> list[Any]:
    return [each for each in settings.DATABASE_ROUTERS if not isinstance(each, PrimaryRouter)]


def install() -> None:
    """Put our router before the host's, if it has any."""
    if routers := host_routers():
        settings.DATABASE_ROUTERS = [PrimaryRouter(), *routers]
        reload_routers()


@receiver(setting_changed)
def _install_again(*, setting: str, **kwargs: object) -> None:
    if setting == "DATABASE_ROUTERS":
        install()
