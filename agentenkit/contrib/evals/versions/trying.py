"""Tries a version without effects: in a chat, on the saved cases, or on a sample of real turns.

`through` names the agent that is started. It is the version's own, or one that has it as a member or subagent.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from typing import Any

from django.db import transaction
from django.db.models import Exists, OuterRef
from django.utils import timezone
from django.utils.translation import gettext as _

from agentenkit import Agent, Refused, trials
from agentenkit.access import can_start
from agentenkit.actions.operator_access import within
from agentenkit.contrib.evals import evaluations
from agentenkit.contrib.evals.models import Case, Evaluation, Release, Version
from agentenkit.contrib.evals.recording import case_from_run
from agentenkit.contrib.evals.versions import access, code, releases
from agentenkit.contrib.evals.visibility import READ, cases_for
from agentenkit.definitions.agents import registry
from agentenkit.models import Run, Thread
from agentenkit.models.thread import load_subject
from agentenkit.transitions.audit import audit

SAMPLE_DAYS = 7
CHAT_COST = Decimal(1)


def chat(operator: Any, version: Version, through: str) -> Thread:
    agent = _entry_point(operator, version, through)
    trial = trials.Trial(**_candidate(version.agent, version), max_cost=CHAT_COST)
    subjects = _subjects(operator, agent, version.scope) if agent.subject_model else [None]
    if not (allowed := [each for each in subjects if can_start(operator, agent, each)]):
        raise Refused(_("You have no access to this agent, so you cannot chat with it."), reason="invalid")
    with transaction.atomic():
        thread = trials.chat(
            agent, trial, user=operator, permission=access.PUBLISH, subject=allowed[0], scope=version.scope or None
        )
        audit("version_tried", operator, thread=thread, target=f"{version.agent} v{version.number}")
    return thread


def _subjects(operator: Any, agent: type[Agent], scope: str) -> list[Any]:
    """Those of the latest threads that the operator may read. A typed id could name another tenant's row."""
    threads = within(operator, Thread.objects.filter(agent=agent.name, trial="").exclude(subject=""), "pk")
    threads = threads.filter(scope=scope) if scope else threads
    threads = threads if operator.has_perm(READ) else threads.filter(user=operator)
    keys = threads.order_by("-created_at").values_list("subject", flat=True)[:20]
    if not (subjects := list(filter(None, map(load_subject, dict.fromkeys(keys))))):
        raise Refused(_("This agent needs a subject, and no conversation that you may read has one."), reason="invalid")
    return subjects


def on_cases(operator: Any, version: Version, through: str, **options: Any) -> Evaluation:
    _entry_point(operator, version, through, *access.EVALUATE)
    cases = cases_for(operator).filter(agent=through)
    cases = cases.filter(scope=version.scope) if version.scope else cases.exclude(scope__in=_with_their_own(version))
    if not (found := list(cases)):
        raise Refused(_("This agent has no cases yet. Save one from a conversation."), reason="invalid")
    with transaction.atomic():
        return _compare(operator, version, through, found, options)


def on_sample(operator: Any, version: Version, through: str, *, size: int, **options: Any) -> Evaluation:
    """Each turn is expected to make the calls that it made."""
    _entry_point(operator, version, through, *access.EVALUATE)
    since = timezone.now() - timedelta(days=SAMPLE_DAYS)
    runs = Run.objects.filter(agent=through, root=None, trial=False, status=Run.Status.COMPLETED, created_at__gte=since)
    runs = runs.filter(scope=version.scope) if version.scope else runs.exclude(scope__in=_with_their_own(version))
    if through != version.agent:
        steps = Run.objects.filter(thread=OuterRef("thread"), steps__agent=version.agent)
        runs = runs.filter(Exists(steps.filter(pk=OuterRef("pk"))) | Exists(steps.filter(root=OuterRef("pk"))))
    cases: list[Case] = []
    try:
        # Some turns cannot be a case, such as those that were redacted, so more are drawn than are needed.
        for pk in within(operator, runs).order_by("?").values_list("pk", flat=True)[: size * 3]:
            with suppress(Refused, Run.DoesNotExist):
                cases.append(case_from_run(Run.objects.get(pk=pk), listed=False, operator=operator))
            if len(cases) == size:
                break
        if not cases:
            raise Refused(_("This agent has no turns of the last seven days to try."), reason="invalid")
        with transaction.atomic():
            return _compare(operator, version, through, cases, options)
    except Exception:
        Case.objects.filter(pk__in=[case.pk for case in cases]).delete()
        raise


def _with_their_own(version: Version) -> Any:
    """The tenants that a version for the whole site would not reach."""
    own = Release.objects.filter(agent=version.agent, current=True, live__isnull=False)
    return own.exclude(scope="").values("scope")


def _compare(operator: Any, version: Version, through: str, cases: Sequence[Case], options: Any) -> Evaluation:
    """Start what is published and then the version, and return the latter."""
    evaluation = None
    for side in (releases.live_version(version.agent, version.scope), version):
        name = side.label if side else _("Code")
        evaluation = evaluations.start(
            through,
            cases,
            **_candidate(version.agent, side),
            label=(name if through == version.agent else f"{version.agent} {name}")[-200:],
            scope=version.scope,
            operator=operator,
            baseline=evaluation,
            **options,
        )
    assert evaluation is not None
    return evaluation


def _candidate(name: str, version: Version | None) -> dict[str, Any]:
    return {
        "overrides": {name: code.override_of(registry[name], version)},
        "versions": {name: version.label} if version else {},
    }


def _entry_point(operator: Any, version: Version, through: str, *permissions: str) -> type[Agent]:
    code.check(access.agent_for(operator, version.agent, version.scope, access.PUBLISH, *permissions), version)
    if through not in code.entry_points(version.agent):
        raise access.not_found()
    return access.agent_for(operator, through, version.scope)
