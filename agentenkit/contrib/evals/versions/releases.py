"""Reads what is published."""

from collections.abc import Collection
from functools import cache
from typing import Any

from django.db.models import CharField, QuerySet

from agentenkit.contrib.evals.models import Evaluation, Release, Version
from agentenkit.contrib.evals.versions import code
from agentenkit.db.compiled_querysets import CompiledQuerySet, Parameter
from agentenkit.definitions.agents import registry
from agentenkit.models import Run


def in_force(names: Collection[str], scope: str | Parameter) -> QuerySet[Release]:
    """A tenant's releases, and then the site's."""
    current = Release.objects.filter(current=True, agent__in=names, scope__in=[scope, ""])
    return current.select_related("live", "candidate").order_by("-scope")


def current(name: str, scope: str) -> Release:
    """Unsaved and numbered 0 if nothing was ever published."""
    return in_force([name], scope).filter(scope=scope).first() or Release(agent=name, scope=scope)


def live_version(name: str, scope: str) -> Version | None:
    """What threads outside any share get. None is the code."""
    return next((release.live for release in in_force([name], scope) if release.live), None)


def tried_in(evaluation: Evaluation) -> Version | None:
    versions = Version.objects.filter(agent__in=evaluation.versions, scope=evaluation.scope)
    versions = versions.only("agent", "scope", "number")
    return next((each for each in versions if each.label == evaluation.versions[each.agent]), None)


def overrides_for(run: Run, names: Collection[str], **kwargs: Any) -> dict[str, dict[str, Any]]:
    """The receiver of `choose_overrides`."""
    chosen: dict[str, dict[str, Any]] = {}
    for release in _compiled(frozenset(names))(scope=run.thread.scope):
        if release.agent not in chosen and (version := release.version_for(run.thread)):
            chosen[release.agent] = {"version": version.label} | code.override_of(registry[release.agent], version)
    return chosen


@cache
def _compiled(names: frozenset[str]) -> CompiledQuerySet[Release]:
    """Only the SQL is kept. Each run reads the rows, so none starts on a version that was rolled back."""
    return CompiledQuerySet(lambda: in_force(names, Parameter("scope", CharField())))
