"""Django system checks."""

from collections.abc import Callable
from typing import Any

from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from agentenkit.compat import django

TAG = "agentenkit"


def _lazy(path: str) -> Callable[..., Any]:
    """A check that is imported when it runs, and not by `django.setup()`."""

    def check(**kwargs: Any) -> Any:
        return import_string(f"{__name__}.{path}")(**kwargs)

    return check


checks.register(django.check, TAG)
checks.register(_lazy("settings.check_settings"), TAG)
checks.register(_lazy("routers.check_routers"), TAG)
checks.register(_lazy("agents.check_agents"), TAG)
checks.register(_lazy("browser_tools.check_browser_tools"), TAG)
# Without our tag, so that a server starts without loading the URLs, and still serves the host's pages.
checks.register(_lazy("urls.check_urls"), checks.Tags.urls)
checks.register(_lazy("settings.check_deployment"), TAG, deploy=True)


def refuse_to_start_if_wrong() -> None:
    """For servers such as Daphne, which run no checks of their own."""
    found = checks.run_checks(tags=[TAG])
    if errors := [str(error) for error in found if error.is_serious() and not error.is_silenced()]:
        raise ImproperlyConfigured("\n".join(errors))
