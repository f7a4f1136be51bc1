"""Saves, imports, exports and deletes cases. With an `operator`, each checks what they may do. All are audited."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from agentenkit import Refused
from agentenkit.actions.operator_access import require
from agentenkit.contrib.evals import jsonl, visibility
from agentenkit.contrib.evals.models import Case
from agentenkit.contrib.evals.spec import CaseSpec
from agentenkit.contrib.evals.versions.access import agents_for
from agentenkit.definitions.agents import registry
from agentenkit.models import Thread
from agentenkit.transitions.audit import audit

ADD, CHANGE, DELETE = (f"agentenkit_evals.{verb}_case" for verb in ("add", "change", "delete"))
BATCH = 500


def add_case(operator: Any, agent: str, scope: str, spec: CaseSpec) -> Case:
    _check_target(operator, agent, scope)
    visibility.check_subject(operator, spec.subject)
    case = Case(agent=agent, scope=scope)
    case.spec = spec
    try:
        with transaction.atomic():
            case.save()
            _audit("case_saved", operator, case)
    except IntegrityError:
        raise _name_taken() from None
    return case


def change_case(operator: Any, case: Case, spec: CaseSpec, *, seen: datetime) -> None:
    """`seen` is the `updated_at` that the form showed, so that saving cannot bring back text that was removed since."""
    require(operator, CHANGE, visibility.READ)
    if spec.subject != case.spec.subject:
        visibility.check_subject(operator, spec.subject)
    changed = Case()
    changed.spec = spec
    try:
        with transaction.atomic():
            fields = {"name": changed.name, "content": changed.content, "updated_at": timezone.now()}
            if not Case.objects.filter(pk=case.pk, updated_at=seen).update(**fields):
                raise changed_meanwhile()
            _audit("case_changed", operator, case)
    except IntegrityError:
        raise _name_taken() from None


def changed_meanwhile() -> Refused:
    return Refused(_("Someone changed this case in the meantime, so your changes were not saved."), reason="conflict")


def delete_cases(operator: Any, cases: QuerySet[Case]) -> None:
    require(operator, DELETE)
    for case in list(cases.defer("content")):
        with transaction.atomic():
            _audit("case_deleted", operator, case)
            case.delete()


def import_cases(data: bytes, agent: str, scope: str = "", *, operator: Any = None) -> tuple[int, int]:
    """All of the file or nothing. A case replaces the one of its name. Returns how many were added and changed."""
    _check_target(operator, agent, scope)
    lines = jsonl.read_lines(data)
    saved = {case.name: case for case in Case.objects.filter(agent=agent, scope=scope, listed=True)}
    new: list[Case] = []
    changed: list[Case] = []
    problems = []
    for line, spec in lines:
        case = saved.get(spec.name) or Case(agent=agent, scope=scope)
        before, subject = case.content, case.spec.subject if case.pk else ""
        case.spec = spec
        try:
            if operator and spec.subject != subject:
                visibility.check_subject(operator, spec.subject)
            if operator and case.pk and case.content != before and not operator.has_perm(CHANGE):
                raise Refused(_("There is a case of this name, and you may not change cases."))
        except Refused as refusal:
            problems.append(jsonl.at_line(line, refusal.message))
        if case.content != before:
            case.updated_at = timezone.now()
            (changed if case.pk else new).append(case)
    if problems:
        raise jsonl.BadCases(problems)
    try:
        with transaction.atomic():
            Case.objects.bulk_create(new, batch_size=BATCH)
            Case.objects.bulk_update(changed, ["content", "updated_at"], batch_size=BATCH)
            audit("cases_imported", operator, target=agent, scope=scope, added=len(new), changed=len(changed))
    except IntegrityError:
        raise Refused(_("Someone added a case of the same name just now. Try again."), reason="conflict") from None
    return len(new), len(changed)


def export_cases(cases: QuerySet[Case], *, operator: Any = None) -> Iterator[str]:
    """By name, so that a file in version control changes only where a case did."""
    if operator:
        require(operator, visibility.READ)
    rows = sorted(cases.all(), key=lambda case: case.name)
    if len({(case.agent, case.scope) for case in rows}) > 1:
        raise Refused(_("A file holds the cases of one agent and one scope. Filter the list first."), reason="invalid")
    if not rows:
        raise Refused(_("There are no cases."), reason="invalid")
    audit("cases_exported", operator, target=rows[0].agent, scope=rows[0].scope, cases=len(rows))
    return jsonl.write(case.spec for case in rows)


def _check_target(operator: Any, agent: str, scope: str) -> None:
    if operator:
        require(operator, ADD, visibility.READ)
        visibility.check_scope(operator, scope)
    if agent not in (agents_for(operator, scope) if operator else registry):
        raise Refused(_("There is no agent named “%s”.") % agent, reason="invalid")


def _name_taken() -> Refused:
    return Refused(_("This agent already has a case of that name."), reason="invalid")


def _audit(action: str, operator: Any, case: Case) -> None:
    audit(action, operator, thread=Thread(pk=case.thread_id) if case.thread_id else None, target=f"case {case.pk}")
