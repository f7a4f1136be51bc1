"""Whose versions an operator may see and change."""

from typing import Any

from django.utils.translation import gettext as _

from agentenkit import Agent, Refused
from agentenkit.actions.operator_access import moderated_scopes, require, sees_all, within
from agentenkit.contrib.evals.versions import code
from agentenkit.contrib.evals.visibility import READ
from agentenkit.definitions.agents import registry
from agentenkit.models import Run, Thread

VIEW, PUBLISH = "agentenkit_evals.view_version", "agentenkit_evals.publish_version"
EVALUATE = ["agentenkit_evals.add_evaluation", "agentenkit_evals.view_evaluation", "agentenkit_evals.view_case", READ]
# The app's own agent, which must judge every candidate alike.
JUDGE = "evals_judge"
MAX_SCOPES = 50


def some_scopes(operator: Any) -> list[str]:
    """The first of the operator's scopes. The empty one is the whole site."""
    threads = within(operator, Thread.objects.exclude(scope=""), "pk")
    scopes = list(threads.order_by("scope").values_list("scope", flat=True).distinct()[:MAX_SCOPES])
    return ["", *scopes] if sees_all(operator) else sorted(moderated_scopes(operator, scopes))


def agents_for(operator: Any, scope: str) -> set[str]:
    """A tenant's operator gets only the agents that have run for that tenant, since others may be another's."""
    if sees_all(operator):
        return registry.keys() - {JUDGE}
    if not moderated_scopes(operator, [scope]):
        raise not_found()
    used = Run.objects.filter(thread__scope=scope, trial=False).values_list("agent", flat=True).distinct()
    return code.with_included(used) - {JUDGE}


def agent_for(operator: Any, name: str, scope: str, *permissions: str) -> type[Agent]:
    require(operator, *permissions)
    if name not in agents_for(operator, scope):
        raise not_found()
    return registry[name]


def not_found() -> Refused:
    return Refused(_("There is no such agent or version."), reason="not_found")
