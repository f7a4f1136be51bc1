from importlib import import_module

from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules
from django.utils.translation import gettext_lazy as _


class AgentenkitConfig(AppConfig):
    name = "agentenkit"
    verbose_name = _("Agents")

    def ready(self) -> None:
        for module in ("receivers",):
            import_module(f"agentenkit.{module}")
        autodiscover_modules("agents")
