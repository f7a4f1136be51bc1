from django.apps import AppConfig
from django.core import checks
from django.utils.module_loading import autodiscover_modules
from django.utils.translation import gettext_lazy as _

from agentenkit.background import periodic
from agentenkit.contrib.knowledge import changes
from agentenkit.contrib.knowledge.base import declared
from agentenkit.contrib.knowledge.checks import check_knowledge, check_sqlite


class KnowledgeConfig(AppConfig):
    name = "agentenkit.contrib.knowledge"
    # A host may well have an app named "knowledge".
    label = "agentenkit_knowledge"
    verbose_name = _("Knowledge")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        autodiscover_modules("knowledge")
        for knowledge in declared:
            changes.watch(knowledge)
        checks.register(check_knowledge)
        checks.register(check_sqlite)
        periodic("agentenkit.contrib.knowledge.updating.work")
