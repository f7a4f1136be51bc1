"""Each registered agent with its tools and rules, and the switches that pause them."""

import inspect
import textwrap
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from agentenkit.actions import moderation
from agentenkit.admin import formatting
from agentenkit.admin.reports import ReportAdmin
from agentenkit.conf import Budget, config
from agentenkit.definitions.agents import Agent, Network, overridden_hooks, registry
from agentenkit.definitions.tools import Tool
from agentenkit.models import Pause
from agentenkit.transitions.budgets import budgets_of


class CatalogueAdmin(ReportAdmin):
    routes = ReportAdmin.routes | {"pause/": "pause"}

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        pauses = list(Pause.objects.order_by("kind", "name"))
        return self.render_report(
            request,
            "catalogue",
            agents=[describe(agent) for _name, agent in sorted(registry.items())],
            budgets=[describe_budget(budget) for budget in config().budgets],
            pauses=pauses,
            paused={kind: [pause.name for pause in pauses if pause.kind == kind] for kind in Pause.Kind.values},
            can_pause=moderation.can_pause(request.user),
        )

    def pause_view(self, request: HttpRequest) -> HttpResponse:
        kind, name = request.POST.get("kind", ""), request.POST.get("name", "").strip()
        paused = "resume" not in request.POST

        def switch() -> str:
            moderation.set_paused(request.user, kind, name, paused)
            return (_("“%s” is paused.") if paused else _("“%s” is no longer paused.")) % name

        return self.run_action(request, switch, self.url("catalogue_changelist"))


def describe(agent: type[Agent]) -> dict[str, Any]:
    members = agent.agents if issubclass(agent, Network) else []
    facts = [
        (_("Access"), agent.access or _("Only code starts it")),
        (_("Model"), ", ".join([agent.model or "default", *agent.models])),
        (_("Most steps"), agent.max_steps),
        (_("Subject"), agent.subject_model and agent.subject_model._meta.label),
        (_("Budgets"), "; ".join(map(describe_budget, budgets_of(agent)))),
        (_("Agents"), ", ".join(member.name for member in members)),
        (_("Shared state"), ", ".join(agent.shared)),
        (_("Writable state"), ", ".join(agent.writable)),
        (_("Queue"), agent.queue),
        (_("Hooks"), ", ".join(overridden_hooks(agent))),
    ]
    return {
        "name": agent.name,
        "facts": facts,
        "contents": formatting.contents(
            (_("Description"), str(agent.description)), (_("Instructions"), str(agent.instructions)), whole=True
        ),
        "tools": [describe_tool(each) for each in agent.tools],
    }


def describe_tool(tool: object) -> dict[str, Any]:
    if isinstance(tool, type) and issubclass(tool, Agent):
        return {"name": tool.name, "description": tool.description, "guarantee": _("Subagent"), "pausable": True}
    if not isinstance(tool, Tool):
        # Only the class name: the object may hold a server's credentials.
        return {"name": type(tool).__name__, "description": _("Its tools are known only at run time.")}
    guarantees = {"atomic": _("Atomic"), "idempotent": _("Idempotent"), "plain": _("Never repeated unasked")}
    return {
        "name": tool.name,
        "label": tool.label,
        "description": tool.description,
        "contents": formatting.contents(
            (_("Parameters"), tool.schema), (_("Approval rule"), source_of(tool.approval)), whole=True
        ),
        "guarantee": guarantees[tool.guarantee],
        "permission": tool.permission,
        "approval": describe_approval(tool),
        "timeout": formatting.seconds(tool.timeout),
        "retries": tool.retries,
        "pausable": True,
    }


def source_of(rule: object) -> str:
    if not callable(rule):
        return ""
    try:
        return textwrap.dedent(inspect.getsource(rule))
    except (OSError, TypeError):
        return str(getattr(rule, "__name__", type(rule).__name__))


def describe_approval(tool: Tool) -> str:
    if callable(tool.approval):
        who = _("As its rule decides")
    elif tool.approval:
        who = _("The thread's user") if tool.approval is True else tool.approval
    else:
        return ""
    time = formatting.seconds(tool.approval_timeout.total_seconds())
    return _("%(who)s, within %(time)s") % {"who": who, "time": time}


def describe_budget(budget: Budget) -> str:
    limits = [] if budget.tokens is None else [_("%s tokens") % formatting.number(budget.tokens)]
    limits += [] if budget.cost is None else [formatting.money(int(budget.cost * 1_000_000))]
    return " / ".join([", ".join(limits), budget.per, *([] if budget.per == "run" else [budget.period])])
