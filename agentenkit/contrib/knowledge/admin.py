"""One page for all indexes, and one for each with its failures and a box to try a query."""

from typing import Any

from django.contrib.admin.utils import quote
from django.http import Http404, HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.translation import gettext as _

from agentenkit.admin import ReadOnlyAdmin, add_pages
from agentenkit.contrib.knowledge.base import Knowledge, registry
from agentenkit.contrib.knowledge.changes import key_of
from agentenkit.contrib.knowledge.models import Index

MAX_FAILURES = 100


class IndexAdmin(ReadOnlyAdmin):
    routes = {"": "changelist", "<str:name>/": "detail"}

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        from agentenkit.contrib.knowledge.updating import unused

        statuses = [self._status(kind()) for kind in registry.values()]
        return self.render(
            request,
            "knowledge/list",
            _("Indexes"),
            statuses=statuses,
            cl={"opts": self.opts},
            unused=unused(Index.objects.all()),
        )

    def detail_view(self, request: HttpRequest, name: str) -> HttpResponse:
        if name not in registry:
            raise Http404
        knowledge, query = registry[name](), request.GET.get("q", "")
        hits = knowledge.search(query, user=request.user) if query else None
        context = {"statuses": [self._status(knowledge)], "failures": self._failures(request, knowledge)}
        return self.render(request, "knowledge/detail", name, query=query, hits=hits, **context)

    def _status(self, knowledge: Knowledge) -> Any:
        from agentenkit.contrib.knowledge.status import Status, status_of

        try:
            return status_of(knowledge)
        except Exception as error:
            return Status(knowledge, errors=[repr(error)])

    def _failures(self, request: HttpRequest, knowledge: Knowledge) -> list[dict[str, str]]:
        """An error may quote its row, so only those who may find the row see it."""
        from agentenkit.contrib.knowledge.status import failures
        from agentenkit.db.querysets import distinct_rows

        index = knowledge.stored_index().first()
        documents = list(failures(index)[:MAX_FAILURES]) if index else []
        if not documents:
            return []
        rows = distinct_rows(knowledge.get_queryset(request.user)).filter(pk__in=[each.key for each in documents])
        visible = {key_of(knowledge.model, row.pk): row for row in rows}
        return [
            {"key": each.key, "title": each.title, "url": self._change_url(row), "error": each.error}
            for each in documents
            if (row := visible.get(each.key))
        ]

    def _change_url(self, row: Any) -> str:
        if not self.admin_site.is_registered(type(row)):
            return ""
        name = f"admin:{row._meta.app_label}_{row._meta.model_name}_change"
        return reverse(name, args=[quote(row.pk)], current_app=self.admin_site.name)


add_pages({Index: IndexAdmin})
