from django.apps import AppConfig
from django.core import checks
from django.utils.translation import gettext_lazy as _


class EvalsConfig(AppConfig):
    name = "agentenkit.contrib.evals"
    # A host may well have an app named "evals".
    label = "agentenkit_evals"
    verbose_name = _("Agent quality")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from agentenkit.background import periodic
        from agentenkit.contrib.evals.copies import CaseCopies
        from agentenkit.contrib.evals.versions import releases
        from agentenkit.contrib.evals.versions.checks import check_published
        from agentenkit.definitions.copies import register_copies
        from agentenkit.signals import choose_overrides

        register_copies(CaseCopies())
        periodic("agentenkit.contrib.evals.progress.advance_all")
        choose_overrides.connect(releases.overrides_for)
        checks.register(check_published, checks.Tags.database)
