from typing import Any

from django.apps import AppConfig
from django.core import checks
from django.utils.module_loading import import_string


def check_admins(**kwargs: Any) -> Any:
    """Imported when it runs, and not by `django.setup()`."""
    return import_string("agentenkit.contrib.records.admin_site.checks.check_admins")()


class RecordsConfig(AppConfig):
    name = "agentenkit.contrib.records"
    # A host may well have an app named "records".
    label = "agentenkit_records"

    def ready(self) -> None:
        checks.register(check_admins, checks.Tags.admin)
