"""The pages of evaluations: the list, starting one, its progress and results, and comparing two."""

import uuid
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.db import models, transaction
from django.db.models import Count, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.http import urlencode
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agentenkit import Refused
from agentenkit.admin import formatting
from agentenkit.contrib.evals import visibility
from agentenkit.contrib.evals.admin.base import EvalsAdmin
from agentenkit.contrib.evals.admin.results import (
    ShownResult,
    candidate_name,
    changes_of,
    prompt_of,
    shown_rows,
)
from agentenkit.contrib.evals.alignment import Row, lines_of
from agentenkit.contrib.evals.models import Case, Evaluation, Result
from agentenkit.transitions.audit import audit

Status = Result.Status
RESULTS_A_PAGE = 50
OTHERS_OFFERED = 50
# What needs reading comes first.
ORDER = [Status.FAILED, Status.NOT_RUN, Status.JUDGING, Status.RUNNING, Status.PASSED, Status.WAITING]


class EvaluationAdmin(EvalsAdmin):
    routes = {"compare/": "compare", "<uuid:pk>/stop/": "stop", "results/<uuid:pk>/": "result"}
    list_display = ["candidate", "agent", "scope", "state", "passed", "failed", "not_run", "cost", "created"]
    ordering = ["-created_at"]
    actions = ["compare"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Evaluation]:
        return visibility.evaluations_for(request.user)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perms(visibility.EVALUATE)

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        """Counts the results of the page's rows only."""
        changelist = super().get_changelist_instance(request)
        rows = {row.pk: row for row in changelist.result_list}
        results = Result.objects.filter(evaluation__in=rows).values_list("evaluation", "status")
        for pk, status, count in results.annotate(Count("pk")):
            setattr(rows[pk], f"{status}_count", count)
        return changelist

    @admin.display(description=gettext_lazy("candidate"))
    def candidate(self, evaluation: Evaluation) -> str:
        return candidate_name(evaluation)

    @admin.display(description=gettext_lazy("state"))
    def state(self, evaluation: Evaluation) -> str:
        return formatting.badge(evaluation.status, evaluation.get_status_display())

    @admin.display(description=Status.PASSED.label)
    def passed(self, evaluation: Evaluation) -> str:
        return formatting.number(getattr(evaluation, "passed_count", 0))

    @admin.display(description=Status.FAILED.label)
    def failed(self, evaluation: Evaluation) -> str:
        return formatting.number(getattr(evaluation, "failed_count", 0))

    @admin.display(description=Status.NOT_RUN.label)
    def not_run(self, evaluation: Evaluation) -> str:
        return formatting.number(getattr(evaluation, "not_run_count", 0))

    @admin.display(description=gettext_lazy("Cost"), ordering="cost_micros")
    def cost(self, evaluation: Evaluation) -> str:
        return formatting.cost(evaluation.cost_micros, evaluation.unpriced)

    @admin.display(description=gettext_lazy("created"), ordering="created_at")
    def created(self, evaluation: Evaluation) -> str:
        return formatting.moment(evaluation.created_at)

    def compare_url(self, baseline: object, candidate: object) -> str:
        return f"{self.url('evals_evaluation_compare')}?{urlencode({'a': str(baseline), 'b': str(candidate)})}"

    def shown(self, result: Result, *, all_checks: bool = False) -> ShownResult:
        return ShownResult(result, self.url("evals_evaluation_result", result.pk), all_checks)

    def case_url(self, request: HttpRequest, case: Case) -> str:
        may_open = case.listed and request.user.has_perm(visibility.VIEW_CASE)
        return self.url("evals_case_change", case.pk) if may_open else ""

    def render_live(
        self, request: HttpRequest, template: str, title: str, *, ended: bool, **context: Any
    ) -> HttpResponse:
        """The page polls until the end. A redirect then makes its script reload it, and it polls no more."""
        if ended and "live" in request.GET:
            return HttpResponseRedirect(self.url("evals_evaluation_changelist"))
        live = not ended and f"{request.path}?{urlencode(request.GET.dict() | {'live': 1})}"
        return self.render(request, template, title, live=live, **context)

    def add_view(self, request: HttpRequest, form_url: str = "", extra_context: Any = None) -> HttpResponse:
        from agentenkit.contrib.evals.admin.starting import start_page

        if not self.has_add_permission(request):
            raise PermissionDenied
        return start_page(self, request)

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        evaluation = self.get_object_or_404(request, object_id)
        order = models.Case(*(models.When(status=status, then=place) for place, status in enumerate(ORDER)))
        results = evaluation.results.select_related("case").defer("case__content").order_by(order, "position")
        page = Paginator(results, RESULTS_A_PAGE).get_page(request.GET.get("p"))
        others = self.get_queryset(request).filter(agent=evaluation.agent).exclude(pk=evaluation.pk)
        user = evaluation.created_by
        return self.render_live(
            request,
            "evals/evaluation",
            f"{evaluation.agent}: {candidate_name(evaluation)}",
            ended=evaluation.ended_at is not None,
            evaluation=evaluation,
            counts=evaluation.counts(),
            results=[self.shown(result) for result in page],
            others=[(each, candidate_name(each)) for each in others.order_by("-created_at")[:OTHERS_OFFERED]],
            stoppable=evaluation.status == Evaluation.Status.RUNNING and self.has_add_permission(request),
            deletable=evaluation.ended_at and self.has_delete_permission(request),
            facts=[
                (_("State"), self.state(evaluation)),
                (_("Scope"), evaluation.scope),
                (_("Runs of each case"), evaluation.repeat),
                (_("Cost, with the judge"), self.cost(evaluation)),
                (_("Cost limit"), formatting.money(float(evaluation.max_cost * 1_000_000))),
                (_("Started by"), user and user.get_username()),
                (_("Created"), evaluation.created_at),
                (_("Duration"), formatting.duration(evaluation.created_at, evaluation.ended_at)),
            ],
            changes=changes_of(evaluation),
            page=page,
        )

    def stop_view(self, request: HttpRequest, pk: uuid.UUID) -> HttpResponse:
        from agentenkit.contrib.evals import evaluations

        if not self.has_add_permission(request):
            raise PermissionDenied
        evaluation = self.get_object_or_404(request, pk)

        def stop() -> str:
            if not evaluations.cancel(evaluation, operator=request.user):
                raise Refused(_("The evaluation has already ended."), reason="conflict")
            return _("The evaluation was stopped.")

        return self.run_action(request, stop, self.url("evals_evaluation_change", pk))

    def result_view(self, request: HttpRequest, pk: uuid.UUID) -> HttpResponse:
        if not (result := Result.objects.select_related("case").filter(pk=pk).first()):
            raise Http404
        evaluation = self.get_object_or_404(request, result.evaluation_id)
        shown = self.shown(result, all_checks=True)
        found = lines_of([result.run_id] if result.run_id else [])
        return self.render(
            request,
            "evals/result",
            result.case.name,
            evaluation=evaluation,
            case_url=self.case_url(request, result.case),
            results=[shown],
            rows=shown_rows([Row((line,)) for lines in found.values() for line in lines]),
            transcribed=found.keys(),
            facts=[
                (_("Candidate"), candidate_name(evaluation)),
                (_("Attempt"), evaluation.repeat > 1 and result.attempt),
                *zip([_("Cost"), _("Time"), _("Steps")], shown.figures, strict=True),
            ],
            contents=prompt_of(result.case),
        )

    def compare_view(self, request: HttpRequest) -> HttpResponse:
        from agentenkit.contrib.evals.admin.comparing import compare_page

        baseline, candidate = (self.get_object_or_404(request, request.GET.get(name)) for name in "ab")
        return compare_page(self, request, baseline, candidate)

    @admin.action(description=gettext_lazy("Compare two selected evaluations"), permissions=["view"])
    def compare(self, request: HttpRequest, evaluations: QuerySet[Evaluation]) -> HttpResponse | None:
        chosen = evaluations.order_by("created_at").values_list("pk", flat=True)[:3]
        if len(chosen) == 2:
            return HttpResponseRedirect(self.compare_url(*chosen))
        self.message_user(request, _("Select exactly two evaluations."), messages.ERROR)
        return None

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        listed, counts, permissions, _protected = super().get_deleted_objects(objs, request)
        running = [_("%s is still running. Stop it first.") % each for each in objs if not each.ended_at]
        return listed, counts, permissions, running

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Evaluation]) -> None:
        for evaluation in queryset:
            with transaction.atomic():
                audit("eval_deleted", request.user, target=evaluation.pk)
                evaluation.delete()
