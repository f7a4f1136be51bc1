from typing import Any

from django.apps import apps
from django.contrib.auth import get_user_model
from django.core.checks import CheckMessage, Error
from django.db import DEFAULT_DB_ALIAS
from django.db.utils import ConnectionRouter

from agentenkit.db.routers import host_routers


def check_routers(**kwargs: Any) -> list[CheckMessage]:
    """Threads are locked, and atomic tools commit, on the default database. Our rows have foreign keys to users."""
    router = ConnectionRouter(host_routers())
    elsewhere = [
        model._meta.label
        for model in [get_user_model(), *apps.get_app_config("agentenkit").get_models()]
        if router.db_for_write(model) != DEFAULT_DB_ALIAS or not router.allow_migrate_model(DEFAULT_DB_ALIAS, model)
    ]
    if not elsewhere:
        return []
    message = f"DATABASE_ROUTERS keeps these models out of the default database: {', '.join(elsewhere)}."
    hint = 'Let db_for_write give "default" for agentenkit and the user model, and allow_migrate allow them there.'
    return [Error(message, hint=hint, id="agentenkit.E007")]
