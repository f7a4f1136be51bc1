"""Base classes for models that belong to a thread: a list and a page for each row, which live.js keeps current."""

import uuid
from collections.abc import Sequence
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import ChangeList
from django.core.exceptions import PermissionDenied
from django.db import DataError
from django.db.models import Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils.html import format_html
from django.utils.http import urlencode
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agentenkit import access
from agentenkit.actions import admin_search, operator_access
from agentenkit.admin import formatting
from agentenkit.admin.base import ReadOnlyAdmin
from agentenkit.admin.transcripts import transcript
from agentenkit.compat.django import is_whole_table
from agentenkit.models import Thread
from agentenkit.utils.values import clean_text

PAGE_ROWS = 50
SEARCH_CHARS = 200


class PrefetchingChangeList(ChangeList):
    model_admin: "ThreadRowAdmin"

    def get_results(self, request: HttpRequest) -> None:
        try:
            super().get_results(request)
            rows = list(self.result_list)
        except (OverflowError, DataError) as error:
            # A filter's date or number that the database cannot hold.
            raise IncorrectLookupParameters(error) from error
        self.model_admin.prefetch(rows)

    def live_query(self) -> str:
        return urlencode({"id": [row.pk for row in self.result_list]}, doseq=True)


class ThreadRowAdmin(ReadOnlyAdmin):
    # The lookup from a row to its thread's id.
    thread_lookup = "thread"
    # The fields that a URL may filter by, besides the parameters of `list_filter`.
    lookups: Sequence[str] = ()

    change_list_template = "admin/agentenkit/list.html"
    list_per_page = list_max_show_all = PAGE_ROWS
    ordering = ["-created_at"]
    sortable_by = ["created_at"]
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER
    # Only so that Django shows the search box. `search_filter` does the search.
    search_fields = ["id"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return operator_access.within(request.user, super().get_queryset(request), self.thread_lookup)

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return PrefetchingChangeList

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        """Django would allow any field of the model, and `?text__contains=…` would read content bit by bit."""
        name, _sep, comparison = lookup.partition("__")
        parameters = [getattr(each, "parameter_name", None) for each in self.list_filter]
        return lookup in parameters or (name in self.lookups and comparison in ("", "exact", "in", "gte", "lt"))

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        term = clean_text(search_term.strip()[:SEARCH_CHARS])
        return queryset.filter(self.search_filter(request, queryset, term)) if term else queryset, False

    def search_filter(self, request: HttpRequest, rows: QuerySet[Any], term: str) -> Q:
        raise NotImplementedError

    def conversation_filter(self, request: HttpRequest, rows: QuerySet[Any], term: str, field: str) -> Q:
        """The rows with a message or tool call that has these words. `field` leads from those to their row."""
        found = admin_search.in_conversations(term, field, None if is_whole_table(rows) else rows)
        if len(found) > admin_search.MAX_MESSAGES:
            warning = _("More than %s messages match, so only some are listed. Add a word or a filter.")
            self.message_user(request, warning % admin_search.MAX_MESSAGES, messages.WARNING)
        return Q(pk__in=set(found) - {None})

    def prefetch(self, rows: list[Any]) -> None:
        """Load what the columns of a page of rows need, for all of them at once."""

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        own = {"title": capfirst(self.opts.verbose_name_plural), "states": self.url(f"{self.opts.model_name}_states")}
        return super().changelist_view(request, self.shared_context(request) | own | (extra_context or {}))

    def get_object_or_404(self, request: HttpRequest, pk: object) -> Any:
        if row := self.get_object(request, str(pk)):
            return row
        raise Http404

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        if not self.has_view_permission(request) or request.method == "POST":
            raise PermissionDenied
        return self.render_object(request, self.get_object_or_404(request, object_id))

    def render_object(self, request: HttpRequest, row: Any, **context: Any) -> TemplateResponse:
        title = f"{capfirst(self.opts.verbose_name)} {str(row.pk)[:8]}"
        context = self.object_context(request, row) | context
        return self.render(request, str(self.opts.model_name), title, original=row, **context)

    def object_context(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        """The template context of a row's page."""
        raise NotImplementedError

    @admin.display(description=gettext_lazy("id"))
    def short_id(self, row: Any) -> str:
        return str(row.pk)[:8]

    @admin.display(description=gettext_lazy("duration"))
    def duration(self, row: Any) -> str:
        return formatting.duration(row.started_at, row.ended_at)


class LiveAdmin(ThreadRowAdmin):
    """Rows with a state. live.js asks for the `states` of a list, and for the `live` parts of a page."""

    routes = {"states/": "states"}

    def status(self, row: Any) -> tuple[str, str]:
        return row.status, row.get_status_display()

    @admin.display(description=gettext_lazy("state"))
    def live_state(self, row: Any) -> str:
        return format_html('<span id="state-{}" data-part>{}</span>', row.pk, formatting.badge(*self.status(row)))

    def states_view(self, request: HttpRequest) -> HttpResponse:
        ids = [access.as_uuid(each) for each in request.GET.getlist("id")[:PAGE_ROWS]]
        rows = self.get_queryset(request).filter(pk__in=ids)
        context = self.shared_context(request) | {"states": [self.live_state(row) for row in rows]}
        return TemplateResponse(request, "admin/agentenkit/parts/states.html", context)

    def live_view(self, request: HttpRequest, pk: uuid.UUID) -> HttpResponse:
        """Nothing if the page is up to date, and the transcript alone if only streamed text is new."""
        row = self.get_object_or_404(request, pk)
        context = self.shared_context(request)
        if request.GET.get("version") != _version(row, context):
            return self.render_object(request, row)
        if _thread_of(row).live and context["can_read"]:
            context |= self.transcript(request, row)
            return TemplateResponse(request, "admin/agentenkit/parts/transcript.html", context)
        return HttpResponse(status=204)

    def transcript(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        return transcript(request, _thread_of(row))

    def render_object(self, request: HttpRequest, row: Any, **context: Any) -> TemplateResponse:
        response = super().render_object(request, row, **context)
        if live := self.url(f"{self.opts.model_name}_live", row.pk):
            shown = response.context_data or {}
            query = {"version": _version(row, shown), "before": request.GET.get("before", "")}
            shown["live"] = f"{live}?{urlencode(query)}"
        return response


def _thread_of(row: Any) -> Thread:
    return row if isinstance(row, Thread) else row.thread


def _version(row: Any, context: dict[str, Any]) -> str:
    return f"{_thread_of(row).seq}.{context['no_worker']:d}"
