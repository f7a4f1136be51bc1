"""Tells whoever deploys that a published version hides their change. `migrate` runs the checks of the database."""

from collections.abc import Collection
from typing import Any

from django.core import checks
from django.db import DatabaseError, router

from agentenkit.background import on_primary
from agentenkit.contrib.evals.models import Release
from agentenkit.contrib.evals.versions import code
from agentenkit.definitions.agents import registry

HINT = "Open Agent quality > Versions in the admin. Carry the change over into a new draft, or return to the code."


@on_primary()
def check_published(databases: Collection[str] | None = None, **kwargs: Any) -> list[checks.CheckMessage]:
    if router.db_for_read(Release) not in (databases or ()):
        return []
    try:
        releases = list(Release.objects.filter(current=True, agent__in=registry).select_related("live", "candidate"))
    except DatabaseError:
        # The tables are yet to be migrated.
        return []
    return [
        checks.Warning(
            f"The instructions of {version.agent!r} have changed in the code, but {version.label} is published.",
            hint=HINT,
            id="agentenkit.W401",
        )
        for release in releases
        for version in (release.live, release.candidate)
        if version and code.changed_under(registry[version.agent], version)
    ]
