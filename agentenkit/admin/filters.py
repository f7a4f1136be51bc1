"""List filters that, unlike Django's, need no query to list their choices."""

from collections.abc import Iterator
from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from agentenkit.actions.admin_search import users_with_login
from agentenkit.actions.batches import IS_LATEST, IS_RETRIED
from agentenkit.definitions.agents import registry
from agentenkit.utils.values import clean_text


class ExactFilter(admin.SimpleListFilter):
    """Compares the field that `parameter_name` names."""

    labels: dict[str, Any] = {}

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return list(self.labels.items())

    def has_output(self) -> bool:
        return True

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        value = clean_text((self.value() or "").strip())
        return queryset.filter(self.condition(value)) if value else queryset

    def condition(self, value: str) -> Q:
        return Q((self.parameter_name, value))


class AgentFilter(ExactFilter):
    title = _("agent")
    parameter_name = "agent"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [(name, name) for name in sorted(registry)]


class InputFilter(ExactFilter):
    """A text input, where there are too many values to list."""

    template = "admin/agentenkit/input_filter.html"

    def choices(self, changelist: Any) -> Iterator[Any]:
        others = {name: values for name, values in changelist.filter_params.items() if name != self.parameter_name}
        yield {"kept": [(name, value) for name, values in others.items() for value in values]}


class UserFilter(InputFilter):
    title = _("user")
    parameter_name = "login"

    def condition(self, value: str) -> Q:
        return Q(user__in=users_with_login(value))


class ScopeFilter(InputFilter):
    title = _("scope")
    parameter_name = "scope"


class BatchFilter(InputFilter):
    title = _("batch")
    parameter_name = "batch"

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        # Not stripped, since a batch's name may begin or end with a space.
        return queryset.filter(batch=clean_text(name)) if (name := self.value()) else queryset


class AttemptFilter(ExactFilter):
    title = _("attempt")
    parameter_name = "attempt"
    labels = {"latest": _("Latest"), "retried": _("Retried")}

    def condition(self, value: str) -> Q:
        return Q(IS_LATEST if value == "latest" else IS_RETRIED, root=None)


class ToolFilter(InputFilter):
    title = _("tool")
    parameter_name = "name"


class ActionFilter(ExactFilter):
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
        "batch_cancel": _("Began to cancel a batch"),
        "batch_retry": _("Began to retry a batch"),
        "batch_done": _("Finished cancelling or retrying a batch"),
        "replied": _("Replied"),
        "handed_over": _("Handed over"),
        "taken_over": _("Taken over"),
        "handed_back": _("Handed back"),
        "unattended": _("Nobody replied in time"),
        "reviewed": _("Reviewed"),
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
