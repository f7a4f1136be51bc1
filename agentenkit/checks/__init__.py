"""Django system checks."""

from django.core import checks
from django.core.exceptions import ImproperlyConfigured

from agentenkit.checks.agents import check_agents
from agentenkit.checks.browser_tools import check_browser_tools
from agentenkit.checks.routers import check_routers
from agentenkit.checks.settings import check_deployment, check_settings
from agentenkit.compat import django

TAG = "agentenkit"

checks.register(django.check, TAG)
checks.register(check_settings, TAG)
checks.register(check_routers, TAG)
checks.register(check_agents, TAG)
checks.register(check_browser_tools, TAG)
checks.register(check_deployment, TAG, deploy=True)


def refuse_to_start_if_wrong() -> None:
    """For servers such as Daphne, which run no checks of their own."""
    found = checks.run_checks(tags=[TAG])
    if errors := [str(error) for error in found if error.is_serious() and not error.is_silenced()]:
        raise ImproperlyConfigured("\n".join(errors))
