"""Starts and cancels evaluations. The caller checks that an operator may, and may use the cases."""

import uuid
from collections.abc import Iterable, Mapping
from decimal import Decimal
from itertools import product
from typing import Any, TypedDict, Unpack

from django.db import transaction
from django.utils import translation
from django.utils.translation import gettext as _

from agentenkit import Refused, trials
from agentenkit.background import on_primary
from agentenkit.contrib.evals.models import Case, Evaluation, Result
from agentenkit.transitions.audit import audit
from agentenkit.utils.values import clean_json

# In CURRENCY.
DEFAULT_MAX_COST = Decimal(10)
MAX_REPEAT = 100
MAX_RESULTS = 100_000


class Options(TypedDict, total=False):
    id: uuid.UUID
    # As in `Run.overrides` and `Run.versions`. An agent with no entry is tried as it is published.
    overrides: Mapping[str, Mapping[str, str]]
    versions: Mapping[str, str]
    label: str
    repeat: int
    max_cost: Decimal | float | None
    scope: str
    operator: Any
    baseline: Evaluation | None


@on_primary()
def start(agent: str, cases: Iterable[Case], **options: Unpack[Options]) -> Evaluation:
    """Store an evaluation for the workers, or raise `Refused`."""
    cases, repeat, operator = list(dict.fromkeys(cases)), options.get("repeat", 1), options.get("operator")
    max_cost = DEFAULT_MAX_COST if options.get("max_cost") is None else Decimal(str(options["max_cost"]))
    overrides = clean_json({name: dict(override) for name, override in options.get("overrides", {}).items()})
    trials.check(agent, trials.Trial(overrides=overrides, max_cost=max_cost))
    if not cases:
        raise Refused(_("There are no cases to run."), reason="invalid")
    if not 1 <= repeat <= MAX_REPEAT:
        raise Refused(_("Cases can be run 1 to %s times each.") % MAX_REPEAT, reason="invalid")
    if len(cases) * repeat > MAX_RESULTS:
        raise Refused(_("An evaluation can have %s runs at most.") % MAX_RESULTS, reason="too_large")
    with transaction.atomic():
        evaluation = Evaluation.objects.create(
            id=options.get("id") or uuid.uuid4(),
            agent=agent,
            scope=options.get("scope", ""),
            label=clean_json(str(options.get("label", ""))[:200]),
            overrides=overrides,
            versions=dict(options.get("versions", {})),
            baseline=options.get("baseline"),
            repeat=repeat,
            max_cost=max_cost,
            language=translation.get_language() or "",
            created_by=operator,
            started_by_code=operator is None,
        )
        # Each case once before any twice, in case the cost limit is reached.
        order = enumerate(product(range(1, repeat + 1), cases))
        results = [Result(evaluation=evaluation, case=case, attempt=n, position=at) for at, (n, case) in order]
        Result.objects.bulk_create(results, batch_size=1000)
        if operator:
            audit("eval_started", operator, target=evaluation.pk)
    return evaluation


@on_primary()
def cancel(evaluation: Evaluation, *, operator: Any = None) -> bool:
    """False if it had ended. Whoever works on it stops its runs, and those cases count as not run."""
    running = Evaluation.objects.filter(pk=evaluation.pk, status=Evaluation.Status.RUNNING)
    with transaction.atomic():
        if cancelled := bool(running.update(status=Evaluation.Status.CANCELLED)):
            evaluation.status = Evaluation.Status.CANCELLED
            if operator:
                audit("eval_cancelled", operator, target=evaluation.pk)
    return cancelled
