"""The pages of versions: all agents, one agent, a draft's form, and one version."""

from collections.abc import Callable
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import NoReverseMatch, reverse
from django.utils.translation import gettext as _

from agentenkit import Agent, Refused
from agentenkit.actions.operator_access import sees_all
from agentenkit.admin import ReadOnlyAdmin
from agentenkit.contrib.evals.models import Evaluation, Release, Version
from agentenkit.contrib.evals.versions import access, code, pages, publishing, releases
from agentenkit.contrib.evals.versions.forms import DraftForm, ReleaseForm, TrialForm
from agentenkit.contrib.evals.visibility import evaluations_for
from agentenkit.utils.values import clean_json


class VersionAdmin(ReadOnlyAdmin):
    routes = {
        "": "changelist",
        "agent/": "agent",
        "agent/draft/": "draft",
        "agent/roll-back/": "roll_back",
        "<int:pk>/": "show",
        "<int:pk>/publish/": "publish",
    }

    class Media:
        css = {"all": ["agentenkit/evals/versions.css"]}

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm(access.VIEW) or request.user.has_perm(access.PUBLISH)

    def shared_context(self, request: HttpRequest) -> dict[str, Any]:
        return super().shared_context(request) | {"can_publish": request.user.has_perm(access.PUBLISH)}

    def admin_url(self, name: str, *args: object, **query: str) -> str:
        query = {key: value for key, value in query.items() if value}
        return reverse(f"admin:agentenkit_evals_{name}", args=args, query=query, current_app=self.admin_site.name)

    def agent_url(self, name: str, scope: str) -> str:
        return self.admin_url("version_agent", agent=name, scope=scope)

    def result_url(self, evaluation: Evaluation) -> str:
        return self.admin_url("evaluation_compare", a=str(evaluation.baseline_id), b=str(evaluation.pk))

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        scopes, everywhere = access.some_scopes(request.user), sees_all(request.user)
        scope = _scope_of(request) or next(iter(scopes), "")
        names = sorted(access.agents_for(request.user, scope)) if scope or everywhere else []
        in_force = list(releases.in_force(names, scope))
        rows = [pages.state(name, scope, in_force) for name in names]
        if everywhere and not scope:
            # So that a warning about a tenant's version is seen without opening each tenant.
            tenants = Release.objects.filter(current=True, agent__in=names).exclude(scope="")
            tenants = tenants.exclude(live=None, candidate=None).select_related("live", "candidate")
            rows += [pages.state(each.agent, each.scope, [each, *in_force]) for each in tenants.order_by("scope")]
        context = {"rows": rows, "scope": scope, "scopes": scopes, "cl": {"opts": self.opts}, "actions_on_top": True}
        return self.render(request, "versions/agents", _("Versions"), **context)

    def agent_of(self, request: HttpRequest, *permissions: str) -> tuple[type[Agent], str]:
        scope = _scope_of(request)
        return access.agent_for(request.user, request.GET.get("agent", ""), scope, *permissions), scope

    def version_of(self, request: HttpRequest, pk: int) -> tuple[type[Agent], Version]:
        if (version := Version.objects.filter(pk=pk).first()) is None:
            raise access.not_found()
        return access.agent_for(request.user, version.agent, version.scope), version

    def agent_view(self, request: HttpRequest) -> HttpResponse:
        agent, scope = self.agent_of(request)
        days = next((days for days in pages.PERIODS if str(days) == request.GET.get("days")), 7)
        title = f"{agent.name} ({scope})" if scope else agent.name
        return self.render(request, "versions/agent", title, **pages.agent_page(agent, scope, days))

    def draft_view(self, request: HttpRequest) -> HttpResponse:
        agent, scope = self.agent_of(request, access.PUBLISH)
        start = live = releases.live_version(agent.name, scope)
        based_on = live.label if live else ""
        if (pk := request.GET.get("from", "")).isdecimal() and len(pk) < 19:
            start = Version.objects.filter(pk=int(pk), agent=agent.name, scope=scope).first() or live
            based_on = start.based_on if start and start != live and not pages.was_published(start) else based_on
        model = start.model if start and not code.lacks_model(agent, start) else ""
        initial = {"instructions": pages.text_of(agent, start), "model": model, "based_on": based_on}
        form = DraftForm(agent, request.POST if request.method == "POST" else None, **initial)

        def save(instructions: str, code_digest: str, **fields: str) -> str:
            draft = publishing.save_draft(request.user, agent.name, scope, instructions, **fields)
            self.message_user(request, _("The draft is saved. Nobody gets it until you publish it."), messages.SUCCESS)
            return self.admin_url("version_show", draft.pk)

        return _follow(form, save) or self.render(
            request,
            "versions/draft",
            _("New draft of %s") % agent.name,
            form=form,
            warnings=list(pages.warnings(agent, start)),
            hints=list(pages.hints(agent)),
            code=code.instructions_of(agent),
            name=agent.name,
            back=self.agent_url(agent.name, scope),
        )

    def show_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        agent, version = self.version_of(request, pk)
        allowed = access.agents_for(request.user, version.scope)
        names = [name for name in code.entry_points(agent.name) if name in allowed]
        form = TrialForm(names, request.POST if request.method == "POST" else None)

        def start(through: str, size: int, **options: Any) -> str:
            # Imported here, to keep the engine out of `django.setup()`.
            from agentenkit.contrib.evals.versions import trying

            if "chat" in request.POST:
                return f"{_chat_url()}?thread={trying.chat(request.user, version, through).pk}"
            if "sample" in request.POST:
                evaluation = trying.on_sample(request.user, version, through, size=size, **options)
            else:
                evaluation = trying.on_cases(request.user, version, through, **options)
            return self.result_url(evaluation)

        can_evaluate = request.user.has_perms(access.EVALUATE)
        tried = evaluations_for(request.user).filter(scope=version.scope, versions={agent.name: version.label})
        # Without those in which it was only the baseline.
        tried = tried.exclude(baseline=None).order_by("-created_at")[:10]
        return _follow(form, start) or self.render(
            request,
            "versions/version",
            str(version),
            form=form,
            name=agent.name,
            back=self.agent_url(agent.name, version.scope),
            can_evaluate=can_evaluate,
            evaluations=[(each, self.result_url(each)) for each in tried] if can_evaluate else [],
            **pages.version_page(agent, version),
        )

    def publish_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        agent, version = self.version_of(request, pk)

        def publish() -> str:
            seen, share = _release_form(request)
            publishing.publish(request.user, version, seen=seen, share=share)
            if share == 100:
                return _("%s is published to all.") % version.label
            names = {"version": version.label, "share": share}
            return _("%(version)s is published to %(share)s%% of new threads.") % names

        return self.run_action(request, publish, self.agent_url(agent.name, version.scope))

    def roll_back_view(self, request: HttpRequest) -> HttpResponse:
        agent, scope = self.agent_of(request)

        def roll_back() -> str:
            action = publishing.withdraw if "withdraw" in request.POST else publishing.roll_back
            action(request.user, agent.name, scope, seen=_release_form(request)[0])
            return _("Runs that start from now on get: %s.") % pages.name_of(releases.live_version(agent.name, scope))

        return self.run_action(request, roll_back, self.agent_url(agent.name, scope))


def _scope_of(request: HttpRequest) -> str:
    scope = request.GET.get("scope", "")
    if len(scope) > 200 or clean_json(scope) != scope:
        raise access.not_found()
    return scope


def _chat_url() -> str:
    try:
        return reverse("agentenkit:chat")
    except NoReverseMatch:
        raise Refused(_("This site has no chat page. A developer can add agentenkit.urls."), reason="invalid") from None


def _release_form(request: HttpRequest) -> tuple[int, int]:
    """An empty share is refused, and never taken for all."""
    if not (form := ReleaseForm(request.POST)).is_valid():
        raise Refused(_("A share is from 1 to 100 percent."), reason="invalid")
    return form.cleaned_data["seen"], (form.cleaned_data["share"] or 0) if "share" in request.POST else 100


def _follow(form: forms.Form, action: Callable[..., str]) -> HttpResponse | None:
    """Redirect to the URL that `action` returns. None if the form must be shown, with its text kept."""
    try:
        return HttpResponseRedirect(action(**form.cleaned_data)) if form.is_valid() else None
    except Refused as refusal:
        if refusal.reason in ("forbidden", "not_found"):
            raise
        form.add_error(None, refusal.message)
        return None
