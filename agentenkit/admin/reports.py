"""Pages about the whole site, for whoever may view runs."""

from typing import Any

from django.contrib.auth import get_user_model
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agentenkit.actions import overview, usage
from agentenkit.admin import formatting
from agentenkit.admin.base import ConsoleAdmin
from agentenkit.admin.charts import Chart, chart
from agentenkit.models import Worker

PERIODS = {"1": 1, "7": 7, "30": 30, "90": 90}
TOP_ROWS = 100
GROUPS = {
    "agent": gettext_lazy("Agent"),
    "model": gettext_lazy("Model"),
    "user": gettext_lazy("User"),
    "scope": gettext_lazy("Scope"),
    "thread": gettext_lazy("Thread"),
    "run": gettext_lazy("Run"),
}


class Report(ConsoleAdmin):
    routes = {"": "changelist"}

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm("agentenkit.view_run")

    def get_urls(self) -> list[URLPattern]:
        return self.own_urls()

    def report(self, request: HttpRequest, template: str, **context: Any) -> HttpResponse:
        # The frame is that of Django's list, which adds an inline style unless `actions_on_top` is set.
        frame = {"cl": {"opts": self.opts}, "actions_on_top": True}
        return self.page(request, template, capfirst(self.opts.verbose_name), **frame, **context)


def days_of(request: HttpRequest) -> int:
    return PERIODS.get(request.GET.get("days", ""), 7)


class OverviewAdmin(Report):
    routes = Report.routes | {"live/": "live"}

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        days = days_of(request)
        charts = charts_of(overview.by_day(request.user, days))
        return self.report(request, "overview", charts=charts, days=days, periods=PERIODS.values(), **self.now(request))

    def live_view(self, request: HttpRequest) -> HttpResponse:
        return self.report(request, "overview", **self.now(request))

    def now(self, request: HttpRequest) -> dict[str, Any]:
        waits = overview.longest_waits(request.user) if request.user.has_perm("agentenkit.view_toolcall") else None
        return {
            "load": overview.load(request.user),
            "workers": list(Worker.alive().order_by("name")),
            "waits": waits
            and [(call, self.link("toolcall", call.pk, call.name), formatting.age(call.created_at)) for call in waits],
        }


def charts_of(days: list[overview.Day]) -> list[Chart]:
    def whole(value: float) -> str:
        return formatting.number(round(value))

    def money(value: float) -> str:
        return formatting.money(round(value))

    runs = [(day.date, day.runs, whole(day.runs)) for day in days]
    failures = [(day.date, day.failures, whole(day.failures)) for day in days]
    means = [(day.date, day.latency.total_seconds() if day.latency else 0) for day in days]
    latency = [(date, mean, formatting.seconds(mean) if mean else "-") for date, mean in means]
    cost = [(day.date, day.micros, formatting.cost(day.micros, day.unpriced)) for day in days]
    cost_title = _("Cost, without unpriced calls") if any(day.unpriced for day in days) else _("Cost")
    return [
        chart("runs", _("Runs"), runs, whole, least=2),
        chart("failures", _("Failures"), failures, whole, least=2),
        chart("latency", _("Latency: mean of model calls"), latency, formatting.seconds, least=0.01),
        chart("cost", cost_title, cost, money, least=20_000),
    ]


class UsageAdmin(Report):
    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        days, group = days_of(request), request.GET.get("by", "")
        group = group if group in GROUPS else "agent"
        steps, entries = overview.model_calls(request.user, days)
        sums = usage.dearest(group, steps, entries, TOP_ROWS)
        return self.report(
            request,
            "usage",
            rows=list(zip(self.names(group, sums), map(figures, sums), strict=True)),
            total=figures(usage.total(steps) + usage.total(entries)),
            cut=len(sums) == TOP_ROWS and TOP_ROWS,
            days=days,
            periods=PERIODS.values(),
            group=group,
            groups=GROUPS.items(),
            heading=GROUPS[group],
        )

    def names(self, group: str, sums: list[usage.Usage]) -> list[str]:
        if group == "user":
            users = get_user_model()._base_manager.in_bulk([each.key for each in sums if each.key is not None])
            return [users[each.key].get_username() if each.key in users else _("None") for each in sums]
        if group in ("thread", "run"):
            gone = _("%s (deleted)")
            return [gone % str(each.key)[:8] if each.deleted else self.link(group, each.key) for each in sums]
        return [each.key or _("None") for each in sums]


def figures(used: usage.Usage) -> list[str]:
    counts = (used.calls, used.input, used.cached, used.output, used.reasoning)
    return [*map(formatting.number, counts), formatting.cost(used.micros, used.unpriced)]
