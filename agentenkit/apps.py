from importlib import import_module

from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules
from django.utils.translation import gettext_lazy as _

from agentenkit.db import routers
from agentenkit.telemetry import logs


class AgentenkitConfig(AppConfig):
    name = "agentenkit"
    verbose_name = _("Agents")

    def ready(self) -> None:
        logs.install()
        routers.install()
        for module in ("checks", "receivers", "engine.observers", "tasks", "worker.outbox", "worker.embedded"):
            import_module(f"agentenkit.{module}")
        autodiscover_modules("agents")
        import_module("agentenkit.actions.cascades").connect_delete_signals()
