"""The list of batches, and a batch's page. A name can be any text, so it is in the query string and not the path."""

from functools import partial
from typing import Any

from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.http import urlencode
from django.utils.translation import gettext as _

from agentenkit.actions import batches, operator_access
from agentenkit.admin import bulk, formatting
from agentenkit.admin.live_pages import PAGE_ROWS, SEARCH_CHARS
from agentenkit.admin.reports import ReportAdmin
from agentenkit.definitions.policy import MODERATE
from agentenkit.models import Run
from agentenkit.utils.values import clean_text


class BatchAdmin(ReportAdmin):
    routes = ReportAdmin.routes | {"show/": "show", "cancel/": "cancel", "retry/": "retry"}

    def runs_url(self, name: str, **filters: str) -> str:
        return f"{self.url('run_changelist')}?{urlencode({'batch': name, 'attempt': 'latest', **filters})}"

    def get_name_or_404(self, request: HttpRequest) -> str:
        name = clean_text(request.GET.get("name", ""))
        if not batches.batched_runs(request.user).filter(batch=name).exists():
            raise Http404
        return name

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        search = clean_text(request.GET.get("q", "").strip()[:SEARCH_CHARS])
        page = Paginator(batches.names(request.user, search), PAGE_ROWS).get_page(request.GET.get("p"))
        rows = [
            (batch, self.batch_url("show", batch.name), formatting.cost(batch.used.micros, batch.used.unpriced))
            for batch in batches.summaries(request.user, list(page))
        ]
        return self.render_report(request, "batches", rows=rows, page=page, search=search)

    def show_view(self, request: HttpRequest) -> HttpResponse:
        if not (found := batches.summaries(request.user, [clean_text(request.GET.get("name", ""))])):
            raise Http404
        batch, name = found[0], found[0].name
        operation, left = batches.unfinished(request.user, name) or ("", 0)
        return self.render(
            request,
            "batch",
            _("Batch %s") % name,
            original=name,
            batch=batch,
            facts=[
                *(
                    (Run.Hold(hold).label, formatting.number(count))
                    for hold, count in batches.holds(request.user, name)
                ),
                (_("Created"), batch.created_at),
                (_("Ended"), batch.ended_at),
                (_("Duration"), formatting.duration(batch.created_at, batch.ended_at)),
                *formatting.usage_facts(batch.used),
            ],
            states=[
                (label, batch.counts[status], self.runs_url(name, status__exact=status))
                for status, label in Run.Status.choices
            ],
            failures=[
                (cause, self.runs_url(name, status__exact=Run.Status.FAILED, error_code=cause["error_code"]))
                for cause in batches.failures(request.user, name)
            ],
            unfinished=operation,
            left=left,
            urls={view: self.batch_url(view, name) for view in ("show", "cancel", "retry")},
            runs_url=self.runs_url(name),
        )

    def cancel_view(self, request: HttpRequest) -> HttpResponse:
        return self.confirm_and_apply(request, "cancel", _("Cancel this batch?"))

    def retry_view(self, request: HttpRequest) -> HttpResponse:
        return self.confirm_and_apply(request, "retry", _("Retry this batch?"))

    def confirm_and_apply(self, request: HttpRequest, operation: str, question: str) -> HttpResponse:
        operator_access.require(request.user, MODERATE)
        name = self.get_name_or_404(request)
        back = self.batch_url("show", name)
        if request.method == "POST":
            apply_slice = partial(batches.apply_to_batch, request.user, operation, name)
            return bulk.work(self, request, operation, apply_slice, back)
        progress = batches.Progress(timezone.now())
        count = batches.remaining(request.user, operation, Run.objects.filter(batch=name), progress).count()
        context = {"operation": operation, "name": name, "count": count, "progress": bulk.dump(progress), "back": back}
        return self.render(request, "batch_confirm", question, **context)
