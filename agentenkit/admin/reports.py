"""Pages about the whole site, for whoever may view runs."""

from collections.abc import Callable
from typing import Any

from django.contrib.auth import get_user_model
from django.http import HttpRequest, HttpResponse
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, pgettext_lazy

from agentenkit.actions import overview, usage
from agentenkit.admin import formatting
from agentenkit.admin.base import ReadOnlyAdmin
from agentenkit.admin.charts import Axis, Chart, chart
from agentenkit.models import Pause, Worker

PERIODS = [1, 7, 30, 90]
TOP_ROWS = 100
GROUPS = {
    "agent": gettext_lazy("Agent"),
    "model": gettext_lazy("Model"),
    "user": gettext_lazy("User"),
    "scope": gettext_lazy("Scope"),
    "thread": gettext_lazy("Thread"),
    "run": pgettext_lazy("noun", "Run"),
}


class ReportAdmin(ReadOnlyAdmin):
    routes = {"": "changelist"}

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm("agentenkit.view_run")

    def render_report(self, request: HttpRequest, template: str, **context: Any) -> HttpResponse:
        # The page extends Django's change list, which adds an inline style unless `actions_on_top` is set.
        frame = {"cl": {"opts": self.opts}, "actions_on_top": True}
        return self.render(request, template, capfirst(self.opts.verbose_name_plural), **frame, **context)


def days_of(request: HttpRequest) -> int:
    return next((days for days in PERIODS if str(days) == request.GET.get("days")), 7)


class OverviewAdmin(ReportAdmin):
    routes = ReportAdmin.routes | {"live/": "live"}

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        days = days_of(request)
        found = overview.by_day(request.user, days)
        charts = charts_of(found, overview.total(found))
        table = [(bars[0].day, bars) for bars in zip(*(each.bars[::-1] for each in charts), strict=True)]
        context = {"charts": charts, "table": table, "days": days, "periods": PERIODS}
        return self.render_report(request, "overview", **context, **self.live_context(request))

    def live_view(self, request: HttpRequest) -> HttpResponse:
        return self.render_report(request, "overview", **self.live_context(request))

    def live_context(self, request: HttpRequest) -> dict[str, Any]:
        can_see_waits = request.user.has_perm("agentenkit.view_toolcall")
        calls = overview.longest_waits(request.user) if can_see_waits else []
        rows = [
            (call, self.link(request, "toolcall", call.pk, call.name), formatting.age(call.created_at))
            for call in calls
        ]
        return {
            "counts": overview.run_counts(request.user),
            "pauses": list(Pause.objects.order_by("kind", "name")),
            "workers": list(Worker.alive().order_by("name")),
            "waits": rows if can_see_waits else None,
        }


def charts_of(days: list[overview.Day], total: overview.Day) -> list[Chart]:
    def of(name: str, title: str, label: Callable[[overview.Day], str], axis: Axis, least: float) -> Chart:
        points = [(day.date, getattr(day, "micros" if name == "cost" else name), label(day)) for day in days]
        return chart(name, title, label(total), points, axis, least)

    def latency(day: overview.Day) -> str:
        return formatting.seconds(day.latency) if day.latency else "-"

    def satisfaction(day: overview.Day) -> str:
        return formatting.satisfaction(day.thumbs_up, day.thumbs_down)

    cost_title = _("Cost, without unpriced calls") if total.unpriced else _("Cost")
    return [
        of("runs", _("Runs"), lambda day: formatting.number(day.runs), formatting.number, 2),
        of("failures", _("Failures"), lambda day: formatting.number(day.failures), formatting.number, 2),
        of("latency", _("Latency: mean of model calls"), latency, formatting.seconds, 0.01),
        of("cost", cost_title, lambda day: formatting.cost(day.micros, day.unpriced), formatting.money, 20_000),
        of("satisfaction", _("Satisfaction: thumbs up"), satisfaction, formatting.percent, 1),
    ]


class UsageAdmin(ReportAdmin):
    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        days, group = days_of(request), request.GET.get("by", "")
        group = group if group in GROUPS else "agent"
        steps, entries = overview.model_calls(request.user, days)
        sums = usage.most_expensive(group, steps, entries, TOP_ROWS)
        return self.render_report(
            request,
            "usage",
            rows=list(zip(self.names(request, group, sums), map(figures, sums), strict=True)),
            total=figures(usage.total(steps) + usage.total(entries)),
            cut=len(sums) == TOP_ROWS and TOP_ROWS,
            days=days,
            periods=PERIODS,
            group=group,
            groups=GROUPS.items(),
            heading=GROUPS[group],
        )

    def names(self, request: HttpRequest, group: str, sums: list[usage.Usage]) -> list[str]:
        if group == "user":
            users = get_user_model()._base_manager.in_bulk([each.key for each in sums if each.key is not None])
            return [users[each.key].get_username() if each.key in users else _("None") for each in sums]
        if group in ("thread", "run"):
            return [
                formatting.deleted(each.key) if each.deleted else self.link(request, group, each.key) for each in sums
            ]
        return [each.key or _("None") for each in sums]


def figures(used: usage.Usage) -> list[str]:
    return [
        *map(formatting.number, (used.calls, used.input, used.cached)),
        "-" if used.cache_hit_rate is None else f"{used.cache_hit_rate:.0%}",
        *map(formatting.number, (used.output, used.reasoning)),
        formatting.cost(used.micros, used.unpriced),
    ]
