"""Base classes for models that belong to a thread: a list and a page for each row, which live.js keeps current."""

import uuid
from collections.abc import Sequence
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import ChangeList
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import DataError
from django.db.models import Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils.html import format_html
from django.utils.http import urlencode
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agentenkit.actions import admin_search, operator_access
from agentenkit.admin import formatting
from agentenkit.admin.base import ReadOnlyAdmin
from agentenkit.admin.transcripts import transcript
from agentenkit.compat.django import is_whole_table
from agentenkit.models import Run, Thread, ToolCall
from agentenkit.models.run import not_in_trial
from agentenkit.utils.values import clean_text

PAGE_ROWS = 50
SEARCH_CHARS = 200
PRODUCTION: dict[Any, Any] = {Thread: Q(trial=""), Run: Q(trial=False), ToolCall: not_in_trial()}


class PrefetchingChangeList(ChangeList):
    model_admin: "ThreadRowAdmin"

    def get_queryset(self, request: HttpRequest, exclude_parameters: Any = None) -> QuerySet[Any]:
        rows = super().get_queryset(request, exclude_parameters)
        # A trial's rows are reached from its own pages.
        if not any(name.partition("__")[0] in ("thread", "run") for name in self.params):
            rows = rows.filter(PRODUCTION.get(self.model._meta.concrete_model, Q()))
        return rows.filter(pk__in=ids) if (ids := getattr(request, "polled_ids", None)) else rows

    def get_results(self, request: HttpRequest) -> None:
        try:
            super().get_results(request)
            rows = list(self.result_list)
        except (OverflowError, DataError) as error:
            # A filter's date or number that the database cannot hold.
            raise IncorrectLookupParameters(error) from error
        self.model_admin.prefetch(request, rows)

    def live_query(self) -> str:
        return urlencode({"id": [row.pk for row in self.result_list]}, doseq=True)

    def takes_new_rows(self) -> bool:
        """A search costs too much to repeat, and the rows of a later page would move on as one reads them."""
        return not self.query and self.page_num == 1


class ThreadRowAdmin(ReadOnlyAdmin):
    routes = {"states/": "states"}
    # The lookup from a row to its thread's id.
    thread_lookup = "thread"
    # The fields that a URL may filter by, besides the parameters of `list_filter`.
    lookups: Sequence[str] = ()
    # The lookups to the ids by which a search finds a row.
    id_lookups: Sequence[str] = ["pk"]

    change_list_template = "admin/agentenkit/list.html"
    list_per_page = list_max_show_all = PAGE_ROWS
    ordering = ["-created_at"]
    sortable_by = ["created"]
    show_full_result_count = preserve_filters = False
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
        if not term:
            return queryset, False
        found = admin_search.by_id(self.model, term, self.id_lookups)
        # An id spares the scan of content. Digits alone may be both an id and, say, an order's number.
        if not found or term.isdecimal() or not queryset.filter(found).exists():
            found |= self.search_filter(request, queryset, term)
        return queryset.filter(found), False

    def search_filter(self, request: HttpRequest, rows: QuerySet[Any], term: str) -> Q:
        raise NotImplementedError

    def conversation_filter(self, request: HttpRequest, rows: QuerySet[Any], term: str, field: str) -> Q:
        """The rows whose messages or tool calls have these words. `field` leads from those to their row."""
        found, partial = admin_search.in_conversations(rows, term, field, narrowed=not is_whole_table(rows))
        if partial:
            warning = _("More than %s messages match, so only some are listed. Add a word or a filter.")
            self.message_user(request, warning % admin_search.MAX_MESSAGES, messages.WARNING)
        return Q(pk__in=found)

    def prefetch(self, request: HttpRequest, rows: list[Any]) -> None:
        """Load what the columns of a page of rows need, for all of them at once."""

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        own = {"title": capfirst(self.opts.verbose_name_plural), "states": self.url(f"{self.opts.model_name}_states")}
        return super().changelist_view(request, self.shared_context(request) | own | (extra_context or {}))

    def states_view(self, request: HttpRequest) -> HttpResponse:
        """The list again, for live.js: as its query filters it, or else the rows with each `id`."""
        query = request.GET.copy()
        try:
            ids = [self.opts.pk.to_python(each) for each in query.pop("id", [])[:PAGE_ROWS]]
        except ValidationError:
            raise Http404 from None
        vars(request).update(GET=query, polled_ids=ids)
        return self.changelist_view(request)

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
        title = f"{capfirst(self.opts.verbose_name)} {formatting.short_id(row.pk)}"
        context = self.object_context(request, row) | context
        return self.render(request, str(self.opts.model_name), title, original=row, **context)

    def object_context(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        """The template context of a row's page."""
        raise NotImplementedError

    @admin.display(description=gettext_lazy("id"))
    def short_id(self, row: Any) -> str:
        return formatting.short_id(row.pk)

    @admin.display(description=gettext_lazy("created"), ordering="created_at")
    def created(self, row: Any) -> str:
        return formatting.moment(row.created_at)

    @admin.display(description=gettext_lazy("duration"))
    def duration(self, row: Any) -> str:
        return formatting.duration(row.started_at, row.ended_at)


class LiveAdmin(ThreadRowAdmin):
    """Rows with a state. live.js asks for the `live` parts of a row's page."""

    def status(self, row: Any) -> tuple[str, str]:
        stopping = isinstance(row, Run) and row.active and row.stop_requested
        return row.status, _("Stopping") if stopping else row.get_status_display()

    @admin.display(description=gettext_lazy("state"))
    def live_state(self, row: Any) -> str:
        return format_html('<span id="state-{}">{}</span>', row.pk, formatting.badge(*self.status(row)))

    def live_view(self, request: HttpRequest, pk: uuid.UUID) -> HttpResponse:
        """Nothing if the page is up to date, and the transcript alone if only streamed text is new."""
        row = self.get_object_or_404(request, pk)
        context = self.shared_context(request)
        if request.GET.get("version") != _version(row, context):
            return self.render_object(request, row)
        if _thread_of(row).live and (streamed := self.transcript(request, row)):
            return TemplateResponse(request, "admin/agentenkit/parts/transcript.html", context | streamed)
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
