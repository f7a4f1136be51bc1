import sys
from importlib import import_module

from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules
from django.utils.translation import gettext_lazy as _

from agentenkit.db import routers
from agentenkit.telemetry import logs

RECEIVERS = ["receivers", "engine.observers", "memory.removals", "transitions.sent_events", "worker.receivers"]


class AgentenkitConfig(AppConfig):
    name = "agentenkit"
    verbose_name = _("Agents")

    def ready(self) -> None:
        logs.install()
        routers.install()
        for module in ("checks", *RECEIVERS):
            import_module(f"agentenkit.{module}")
        # A process that is to be a Celery worker has imported Celery by now. Others need not pay for it.
        if "celery" in sys.modules:
            import_module("agentenkit.tasks")
        autodiscover_modules("agents")
        import_module("agentenkit.actions.cascades").connect_delete_signals()
