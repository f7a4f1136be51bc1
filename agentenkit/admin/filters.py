"""Filters that cost no query to draw, however many rows there are."""

from collections.abc import Iterator
from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from agentenkit.actions.admin_search import users_named
from agentenkit.definitions.agents import registry
from agentenkit.utils.values import clean_text


class AgentFilter(admin.SimpleListFilter):
    title = _("agent")
    parameter_name = "agent"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(name, name) for name in sorted(registry)]

    def has_output(self) -> bool:
        return True

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(agent=clean_text(name)) if (name := self.value()) else queryset


class TypedFilter(admin.SimpleListFilter):
    """A box to type in, where there are too many values to list."""

    template = "admin/agentenkit/typed_filter.html"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return []

    def has_output(self) -> bool:
        return True

    def choices(self, changelist: Any) -> Iterator[Any]:
        others = {name: values for name, values in changelist.filter_params.items() if name != self.parameter_name}
        yield {"kept": [(name, value) for name, values in others.items() for value in values]}

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        typed = clean_text((self.value() or "").strip())
        return self.narrow(queryset, typed) if typed else queryset

    def narrow(self, rows: QuerySet[Any], typed: str) -> QuerySet[Any]:
        return rows.filter(**{str(self.parameter_name): typed})


class UserFilter(TypedFilter):
    title = _("user")
    parameter_name = "login"

    def narrow(self, rows: QuerySet[Any], typed: str) -> QuerySet[Any]:
        return rows.filter(user__in=users_named(typed, "iexact"))


class ScopeFilter(TypedFilter):
    title = _("scope")
    parameter_name = "scope"


class ToolFilter(TypedFilter):
    title = _("tool")
    parameter_name = "name"


class ActionFilter(admin.SimpleListFilter):
    title = _("action")
    parameter_name = "action"
    labels = {
        "requested": _("Requested"),
        "approved": _("Approved"),
        "edited": _("Edited"),
        "rejected": _("Rejected"),
        "answered": _("Answered"),
        "expired": _("Expired"),
        "withdrawn": _("Withdrawn"),
        "cancelled": _("Cancelled"),
        "retried": _("Retried"),
        "replied": _("Replied"),
        "redacted": _("Redacted"),
        "removed": _("Text removed"),
        "cleared": _("Audit content removed"),
        "locked": _("Locked"),
        "unlocked": _("Unlocked"),
        "paused": _("Paused"),
        "resumed": _("Resumed"),
        "exported": _("Exported"),
        "deleted": _("Deleted"),
        "erased": _("Erased"),
    }

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return list(self.labels.items())

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(action=clean_text(action)) if (action := self.value()) else queryset
