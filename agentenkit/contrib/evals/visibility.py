"""Which cases and evaluations an operator may see, going by `Policy.moderated`."""

from typing import Any

from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from agentenkit import Refused
from agentenkit.actions.operator_access import moderated_scopes, sees_all, within
from agentenkit.contrib.evals.models import Case, Evaluation, Result
from agentenkit.models import Thread

# Cases hold conversations.
READ = "agentenkit.read_transcript"
VIEW_CASE = "agentenkit_evals.view_case"
EVALUATE = ["agentenkit_evals.add_evaluation", "agentenkit_evals.view_evaluation", VIEW_CASE, READ]


def cases_for(operator: Any, *, listed: bool = True) -> QuerySet[Case]:
    """A case goes by its thread, or without one by its scope. With `listed=False`, unlisted cases are included."""
    cases = Case.objects.filter(listed=True) if listed else Case.objects.all()
    if operator is None or sees_all(operator):
        return cases
    scopes = scopes_for(operator, cases.filter(thread=None))
    return within(operator, cases) | cases.filter(thread=None, scope__in=scopes)


def evaluations_for(operator: Any) -> QuerySet[Evaluation]:
    """Those that the operator started or whose scope is theirs, unless one of the cases is not theirs to see."""
    evaluations = Evaluation.objects.all()
    if sees_all(operator):
        return evaluations
    others = Result.objects.exclude(case__in=cases_for(operator, listed=False).values("pk"))
    theirs = Q(created_by=operator) | Q(scope__in=scopes_for(operator, evaluations))
    return evaluations.filter(theirs).exclude(pk__in=others.values("evaluation"))


def scopes_for(operator: Any, rows: QuerySet[Any]) -> set[str]:
    """Those of the rows' scopes that the operator moderates in full."""
    return moderated_scopes(operator, set(rows.order_by().values_list("scope", flat=True).distinct()))


def own_scopes(operator: Any) -> list[str] | None:
    """None if the operator may use any scope."""
    return None if sees_all(operator) else sorted(scopes_for(operator, within(operator, Thread.objects.all(), "pk")))


def check_scope(operator: Any, scope: str) -> None:
    if not (sees_all(operator) or moderated_scopes(operator, [scope])):
        raise Refused(_("You do not moderate this scope."), reason="forbidden")


def check_subject(operator: Any, subject: str) -> None:
    """The agent reads its subject, so an operator may not name just any row."""
    if not subject or within(operator, Thread.objects.filter(subject=subject), "pk").exists():
        return
    app, _dot, model = subject.partition(":")[0].partition(".")
    if not (sees_all(operator) and operator.has_perm(f"{app}.view_{model}")):
        raise Refused(_("You may not use the subject “%s”.") % subject, reason="invalid")
