"""The page that starts an evaluation."""

import re
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from django import forms
from django.conf import settings
from django.contrib import messages
from django.db import transaction
from django.db.models import Count, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agentenkit import Agent, Refused
from agentenkit.contrib.evals import evaluations, visibility
from agentenkit.contrib.evals.models import Case, Evaluation, Version
from agentenkit.contrib.evals.versions import code, releases
from agentenkit.definitions.agents import registry
from agentenkit.utils.values import clean_json

if TYPE_CHECKING:
    from agentenkit.contrib.evals.admin.evaluations import EvaluationAdmin


class StartForm(forms.Form):
    # Their ids in one field, since Django limits the number of a request's fields.
    cases = forms.CharField(widget=forms.HiddenInput)
    instructions = forms.CharField(
        label=gettext_lazy("Instructions"),
        help_text=gettext_lazy("A change here is only tried. Your users do not get it."),
        widget=forms.Textarea({"dir": "auto"}),
        required=False,
    )
    model = forms.ChoiceField(label=gettext_lazy("Model"), required=False)
    label = forms.CharField(label=gettext_lazy("A name for this candidate"), max_length=200, required=False)
    repeat = forms.IntegerField(
        label=gettext_lazy("Runs of each case"),
        help_text=gettext_lazy("A model's answers vary. More runs give a surer result, and cost more."),
        min_value=1,
        max_value=evaluations.MAX_REPEAT,
        initial=1,
    )
    max_cost = forms.DecimalField(
        label=gettext_lazy("Cost limit"),
        min_value=Decimal("0.01"),
        max_digits=8,
        decimal_places=2,
        initial=evaluations.DEFAULT_MAX_COST,
    )
    compare = forms.BooleanField(
        label=gettext_lazy("If I changed something, also run the agent as it is published, and compare"),
        required=False,
        initial=True,
    )

    def __init__(self, data: Any, agent: type[Agent], cases: list[Case]) -> None:
        scopes = {case.scope for case in cases}
        self.agent, self.chosen, self.scope = agent, cases, scopes.pop() if len(scopes) == 1 else ""
        self.published = code.override_of(agent, releases.live_version(agent.name, self.scope))
        initial = {"cases": ",".join(str(case.pk) for case in cases), "instructions": code.instructions_of(agent)}
        super().__init__(data, initial=initial | self.published, label_suffix="")
        currency = getattr(settings, "AGENTENKIT", {}).get("CURRENCY", "USD")
        self.fields["max_cost"].help_text = _("In %s, for each candidate.") % currency
        if aliases := code.model_choices(agent):
            choices = [("", _("As in the code")), *((alias, alias) for alias in aliases)]
            self.fields["model"].choices = choices  # type: ignore[attr-defined]
        else:
            del self.fields["model"]

    def override(self) -> dict[str, Any]:
        text = code.normalized(self.cleaned_data["instructions"])
        own = text == code.instructions_of(self.agent)
        version = Version(instructions=None if own else text, model=self.cleaned_data.get("model", ""))
        code.check(self.agent, version)
        return code.override_of(self.agent, version)

    @transaction.atomic
    def start(self, operator: Any) -> Evaluation:
        data, name, override = self.cleaned_data, self.agent.name, self.override()
        options = {"repeat": data["repeat"], "max_cost": data["max_cost"], "scope": self.scope, "operator": operator}
        if override == self.published:
            return evaluations.start(name, self.chosen, label=data["label"], **options)
        baseline = evaluations.start(name, self.chosen, **options) if data["compare"] else None
        return evaluations.start(
            name, self.chosen, overrides={name: override}, label=data["label"], baseline=baseline, **options
        )


def start_page(admin: "EvaluationAdmin", request: HttpRequest, selected: QuerySet[Case] | None = None) -> HttpResponse:
    """For the cases that were selected in their list, or else for those that the request names."""
    posted = request.POST if request.method == "POST" and selected is None else None
    visible = visibility.cases_for(request.user).filter(agent__in=list(registry))
    if selected is None and not (posted or {"agent", "cases"} & request.GET.keys()):
        agents = _named(visible, request.GET).values_list("agent").annotate(Count("pk")).order_by("agent")
        return admin.render(request, "evals/choose_agent", _("Start an evaluation"), agents=agents)
    rows = _named(visible, posted or request.GET) if selected is None else selected
    cases = list(rows.defer("content").order_by("scope", "name"))
    names = {case.agent for case in cases}
    if len(names) != 1 or not names <= registry.keys():
        problem = _("Select the cases of one agent that this site has.") if names else _("There are no cases.")
        admin.message_user(request, problem, messages.ERROR)
        return HttpResponseRedirect(admin.url("evals_case_changelist"))
    form = StartForm(posted, registry[cases[0].agent], cases)
    if form.is_valid():
        try:
            started = form.start(request.user)
        except Refused as refusal:
            form.add_error(None, refusal.message)
        else:
            compared = started.baseline_id and admin.compare_url(started.baseline_id, started.pk)
            return HttpResponseRedirect(compared or admin.url("evals_evaluation_change", started.pk))
    return admin.render(request, "evals/start", _("Evaluate %s") % form.agent.name, form=form)


def _named(cases: QuerySet[Case], query: Any) -> QuerySet[Case]:
    if "cases" not in query:
        return cases.filter(**clean_json({name: query[name] for name in ("agent", "scope") if name in query}))
    ids = re.findall(r"[0-9]{1,18}", query["cases"])[: evaluations.MAX_RESULTS + 1]
    return cases.filter(pk__in=ids)
