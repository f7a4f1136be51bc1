"""The pages of cases: the list, the form, import and export, and the button on a run."""

import uuid
from typing import TYPE_CHECKING, Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseNotAllowed, HttpResponseRedirect
from django.utils.http import content_disposition_header, urlencode
from django.utils.text import Truncator
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agentenkit import Refused
from agentenkit.actions.operator_access import require, within
from agentenkit.admin import formatting
from agentenkit.contrib.evals import names, visibility
from agentenkit.contrib.evals.admin.base import EvalsAdmin
from agentenkit.contrib.evals.models import Case, Evaluation
from agentenkit.contrib.evals.versions.access import agents_for
from agentenkit.definitions.agents import registry
from agentenkit.models import Run
from agentenkit.utils.values import clean_json

if TYPE_CHECKING:
    from agentenkit.contrib.evals.spec import Expect

SAVE = [visibility.VIEW_CASE, "agentenkit_evals.add_case", visibility.READ]


class TargetForm(forms.Form):
    agent = forms.ChoiceField(label=gettext_lazy("Agent"))
    scope = forms.CharField(
        label=gettext_lazy("Scope"),
        help_text=gettext_lazy("The tenant, if your site has several."),
        max_length=200,
        required=False,
    )

    def __init__(self, request: HttpRequest) -> None:
        data, files = (request.POST, request.FILES) if request.method == "POST" else (None, None)
        super().__init__(data, files, initial=request.GET.dict(), label_suffix="")
        scopes = visibility.own_scopes(request.user)
        agents = {name for scope in ([""] if scopes is None else scopes) for name in agents_for(request.user, scope)}
        self.fields["agent"].choices = [("", "—"), *((name, name) for name in sorted(agents))]  # type: ignore[attr-defined]
        if scopes is not None:
            self.fields["scope"] = forms.ChoiceField(label=_("Scope"), choices=[(each, each) for each in scopes])


class ImportForm(TargetForm):
    file = forms.FileField(
        label=gettext_lazy("File"),
        help_text=gettext_lazy("JSON Lines, with a case on each line. A case replaces the one of the same name."),
    )


class CaseAdmin(EvalsAdmin):
    routes = {"from-run/<uuid:run_id>/": "from_run", "import/": "import", "export/": "export"}
    change_list_template = "admin/agentenkit/evals/cases.html"
    list_display = ["name", "agent", "scope", "expects", "updated"]
    search_fields = ["name", "content"]
    ordering = ["-updated_at"]
    actions = ["evaluate", "export"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Case]:
        return visibility.cases_for(request.user)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.may(request, "change")

    def has_evaluate_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perms(visibility.EVALUATE)

    @admin.display(description=gettext_lazy("expects"))
    def expects(self, case: Case) -> str:
        return _summary(case.spec.expect) or _("Nothing yet")

    @admin.display(description=gettext_lazy("updated"), ordering="updated_at")
    def updated(self, case: Case) -> str:
        return formatting.moment(case.updated_at)

    def from_run_view(self, request: HttpRequest, run_id: uuid.UUID) -> HttpResponse:
        from agentenkit.contrib.evals.recording import case_from_run

        if request.method != "POST":
            return HttpResponseNotAllowed(["POST"])
        require(request.user, *SAVE)
        if not (run := within(request.user, Run.objects.filter(pk=run_id)).first()):
            raise Http404
        try:
            case = case_from_run(run, operator=request.user)
        except Refused as refusal:
            self.message_user(request, refusal.message, messages.ERROR)
            back = request.user.has_perm("agentenkit.view_run") and self.url("run_change", run_id)
            return HttpResponseRedirect(back or self.url("evals_case_changelist"))
        self.message_user(request, _("This turn is saved as a case. Check what it expects."), messages.SUCCESS)
        return HttpResponseRedirect(self.url("evals_case_change", case.pk))

    def add_view(self, request: HttpRequest, form_url: str = "", extra_context: Any = None) -> HttpResponse:
        if not self.has_add_permission(request):
            raise PermissionDenied
        return self.edit(request, None)

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        if not (self.has_change_permission if request.method == "POST" else self.has_view_permission)(request):
            raise PermissionDenied
        return self.edit(request, self.get_object_or_404(request, object_id))

    def edit(self, request: HttpRequest, case: Case | None) -> HttpResponse:
        from agentenkit.contrib.evals import editing
        from agentenkit.contrib.evals.admin.case_forms import CaseForms

        posted, agent = request.method == "POST", registry.get(case.agent) if case else None
        if posted and case and request.POST.get("seen") != case.updated_at.isoformat():
            # What was posted may hold text that has since been removed, so it is not shown again.
            self.message_user(request, editing.changed_meanwhile().message, messages.ERROR)
            return HttpResponseRedirect(request.path)
        has_output = agent is None or bool(agent.output_model)
        parts = CaseForms(case.spec if case else None, request.POST if posted else None, has_output=has_output)
        target, error = None if case else TargetForm(request), ""
        if posted and parts.is_valid() and (target is None or target.is_valid()):
            try:
                if case:
                    editing.change_case(request.user, case, parts.spec(), seen=case.updated_at)
                elif target:
                    case = editing.add_case(request.user, spec=parts.spec(), **target.cleaned_data)
            except Refused as refusal:
                error = refusal.message
            else:
                self.message_user(request, _("The case was saved."), messages.SUCCESS)
                if case and "_evaluate" in request.POST:
                    return HttpResponseRedirect(self.evaluate_url(case))
                stay = case and "_continue" in request.POST and self.url("evals_case_change", case.pk)
                return HttpResponseRedirect(stay or self.url("evals_case_changelist"))
        context = self.case_context(request, case) if case else {"editable": True}
        context |= {
            "parts": parts,
            "target": target,
            "error": error or (posted and _("Nothing was saved. Please correct the errors below.")),
        }
        return self.render(request, "evals/case", case.name if case else _("Add a case"), **context)

    def evaluate_url(self, case: Case) -> str:
        return f"{self.url('evals_evaluation_add')}?{urlencode({'cases': case.pk})}"

    def case_context(self, request: HttpRequest, case: Case) -> dict[str, Any]:
        spec, agent = case.spec, registry.get(case.agent)
        run = (
            Run.objects.filter(pk=case.run_id, thread=case.thread_id).first()
            if case.run_id and case.thread_id
            else None
        )
        tools = sorted({*names.declared_tools(agent), *(call.name for call in spec.tools)})
        expected = [call.name for call in (*spec.expect.calls, *spec.expect.no_calls)]
        return {
            "case": case,
            "editable": self.has_change_permission(request),
            "deletable": self.has_delete_permission(request),
            "expects_nothing": not _summary(spec.expect),
            "tools": tools,
            "misspelt": [(name, meant) for name in expected if (meant := names.meant(name, tools))],
            "evaluate_url": self.has_evaluate_permission(request) and self.evaluate_url(case),
            "facts": [
                (_("Agent"), case.agent),
                (_("Scope"), case.scope),
                (_("Made from the run"), run and self.link(request, "run", run.pk)),
                (_("Updated"), case.updated_at),
            ],
            "contents": formatting.contents(
                (_("The answer at the time"), run and (run.text or run.error)),
                *((each.get_rating_display(), each.comment) for each in (run.feedback.all() if run else ())),
            ),
        }

    def import_view(self, request: HttpRequest) -> HttpResponse:
        from agentenkit.contrib.evals import editing

        require(request.user, *SAVE)
        form, problems = ImportForm(request), list[str]()
        if form.is_valid():
            data = form.cleaned_data
            try:
                added, changed = editing.import_cases(
                    data["file"].read(), data["agent"], data["scope"], operator=request.user
                )
            except Refused as refusal:
                problems = getattr(refusal, "problems", [refusal.message])
            else:
                done = _("Cases added: %(added)s. Changed: %(changed)s.") % {"added": added, "changed": changed}
                self.message_user(request, done, messages.SUCCESS)
                return HttpResponseRedirect(self.url("evals_case_changelist"))
        return self.render(request, "evals/import", _("Import cases"), form=form, problems=problems)

    def export_view(self, request: HttpRequest) -> HttpResponse:
        """The cases of the list, as it is filtered."""
        filters = {name: request.GET[name] for name in ("agent", "scope") if name in request.GET}
        cases = self.get_queryset(request).filter(**clean_json(filters))
        cases = self.get_search_results(request, cases, clean_json(request.GET.get("q", "")))[0]
        return self.export(request, cases) or HttpResponseRedirect(self.url("evals_case_changelist"))

    @admin.action(description=gettext_lazy("Export selected cases"), permissions=["view"])
    def export(self, request: HttpRequest, cases: QuerySet[Case]) -> HttpResponse | None:
        from agentenkit.contrib.evals import editing

        try:
            lines = editing.export_cases(cases, operator=request.user)
        except Refused as refusal:
            self.message_user(request, refusal.message, messages.ERROR)
            return None
        response = HttpResponse(lines, content_type="application/jsonl; charset=utf-8")
        response["Content-Disposition"] = content_disposition_header(True, f"{cases[0].agent}.jsonl") or ""
        return response

    @admin.action(description=gettext_lazy("Evaluate selected cases"), permissions=["evaluate"])
    def evaluate(self, request: HttpRequest, cases: QuerySet[Case]) -> HttpResponse | None:
        """The form is shown from here, since the ids may not fit in a URL."""
        from agentenkit.contrib.evals.admin.starting import start_page

        page: Any = self.admin_site.get_model_admin(Evaluation)
        return start_page(page, request, cases)

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Case]) -> None:
        from agentenkit.contrib.evals import editing

        editing.delete_cases(request.user, queryset)


def _summary(expect: "Expect") -> str:
    parts = [
        *(_("calls %s") % call.name for call in expect.calls),
        *(_("does not call %s") % call.name for call in expect.no_calls),
        *(_("says “%s”") % text for text in expect.contains),
        *(_("does not say “%s”") % text for text in expect.not_contains),
        *(f"{name}: {value}" for name, value in expect.output.items()),
        *expect.judge,
        *expect.functions,
    ]
    return Truncator("; ".join(parts)).chars(120)
