import uuid
from functools import partial
from typing import Any

from django.contrib import admin
from django.db.models import Max, OuterRef, Q, QuerySet, Subquery
from django.http import HttpRequest, HttpResponse
from django.utils.html import format_html
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agentenkit import actions
from agentenkit.actions import admin_search, batches, operator_access, usage
from agentenkit.admin import bulk, formatting
from agentenkit.admin.base import can_read
from agentenkit.admin.filters import AgentFilter, AttemptFilter, BatchFilter, UserFilter
from agentenkit.admin.live_pages import LiveAdmin
from agentenkit.admin.timelines import timeline
from agentenkit.admin.transcripts import transcript
from agentenkit.definitions.policy import MODERATE
from agentenkit.errors import Refused
from agentenkit.models import Message, Run


class RunAdmin(LiveAdmin):
    routes = LiveAdmin.routes | {"<uuid:pk>/live/": "live", "<uuid:pk>/cancel/": "cancel", "<uuid:pk>/retry/": "retry"}
    lookups = ["status", "created_at", "background", "thread", "user", "error_code"]
    id_lookups = ["pk", "thread__pk", "calls__pk"]
    list_display = ["short_id", "agent", "requester", "live_state", "created", "duration", "tokens", "cost"]
    list_filter = ["status", UserFilter, "created_at", "background", BatchFilter, AttemptFilter, AgentFilter]
    search_help_text = gettext_lazy(
        "An id, user, agent or error code. If you may read transcripts, messages and tool calls."
    )
    actions = ["cancel_runs", "retry_runs"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Run]:
        return super().get_queryset(request).prefetch_related("user")

    def search_filter(self, request: HttpRequest, rows: QuerySet[Run], term: str) -> Q:
        found = Q(user__in=admin_search.users_named(term)) | Q(agent=term) | Q(error_code=term)
        return found | self.conversation_filter(request, rows, term, "run") if can_read(request) else found

    def prefetch(self, request: HttpRequest, rows: list[Any]) -> None:
        by_run, retries = usage.of_runs(rows), dict(attempts(rows).values_list("pk", "later"))
        for run in rows:
            run.usage = by_run[run.pk]
            run.retry_link = self.link(request, "run", retries.get(run.pk), _("Retried"))

    @admin.display(description=gettext_lazy("state"))
    def live_state(self, row: Any) -> str:
        return format_html("{} {}", super().live_state(row), row.retry_link)

    @admin.display(description=gettext_lazy("user"))
    def requester(self, run: Run) -> str:
        return formatting.requester(run.user, run.account.startswith("address:"))

    @admin.display(description=gettext_lazy("tokens"))
    def tokens(self, run: Any) -> str:
        return formatting.number(run.usage.tokens)

    @admin.display(description=gettext_lazy("cost"))
    def cost(self, run: Any) -> str:
        return formatting.cost(run.usage.micros, run.usage.unpriced)

    def object_context(self, request: HttpRequest, row: Run) -> dict[str, Any]:
        # The thread is read first, so that what the page shows is no older than its version.
        thread, readable = row.thread, can_read(request)
        row.refresh_from_db(fields=[field.name for field in row._meta.concrete_fields if not field.is_relation])
        earlier, later = attempts([row]).values_list("earlier", "later").first() or (None, None)
        facts = [
            (_("State"), formatting.badge(*self.status(row))),
            (_("Reason"), row.get_hold_display() if row.status == Run.Status.QUEUED else ""),
            (_("Retried as"), self.link(request, "run", later)),
            (_("Retry of"), self.link(request, "run", earlier)),
            (_("Agent"), row.agent),
            (_("Version"), ", ".join(f"{name}: {version}" for name, version in sorted(row.versions.items()))),
            (_("User"), self.requester(row)),
            (_("Thread"), self.link(request, "thread", thread.pk)),
            (_("Part of"), self.link(request, "run", row.root_id)),
            (
                _("Batch"),
                row.batch and format_html('<a href="{}">{}</a>', self.batch_url("show", row.batch), row.batch),
            ),
            (_("Scope"), thread.scope),
            (_("Created"), row.created_at),
            (_("Due"), row.next_wake_at if row.scheduled else None),
            (_("Started"), row.started_at),
            (_("Ended"), row.ended_at),
            (_("Duration"), self.duration(row)),
            (_("Worker"), row.worker),
            (_("Error code"), row.error_code),
            *formatting.usage_facts(usage.of_runs([row])[row.pk]),
        ]
        contents = [(_("Error"), row.error), (_("Error detail"), row.error_detail), (_("Scheduled"), row.scheduled)]
        items = timeline(row, readable=readable)
        return self.transcript(request, row) | {
            "facts": facts,
            "contents": formatting.contents(*contents, whole=True) if readable else [],
            "timeline": [
                (each, self.link(request, *each.page, each.name) if each.page else each.name) for each in items
            ],
            "retriable": thread.run_id == row.pk and row.status in (Run.Status.FAILED, Run.Status.CANCELLED),
        }

    def transcript(self, request: HttpRequest, row: Run) -> dict[str, Any]:
        """The conversation up to this run's last message."""
        if row.active or row.thread.run_id == row.pk or not can_read(request):
            return transcript(request, row.thread)
        last = Message.objects.filter(run=row).aggregate(seq=Max("seq"))["seq"]
        return transcript(request, row.thread, (last or row.seq) + 1)

    def cancel_view(self, request: HttpRequest, pk: uuid.UUID) -> HttpResponse:
        def cancel() -> str:
            if not actions.stop_run(self.get_object_or_404(request, pk), operator=request.user):
                raise Refused(_("The run had already ended."), reason="conflict")
            if Run.objects.get(pk=pk).active:
                return _("The run was asked to stop. It has ended once its state is Cancelled.")
            return _("The run was cancelled.")

        return self.run_action(request, cancel, self.url("run_change", pk))

    @admin.action(description=gettext_lazy("Cancel selected runs"), permissions=["moderate"])
    def cancel_runs(self, request: HttpRequest, runs: QuerySet[Run]) -> HttpResponse:
        return self.apply_to_selection(request, "cancel", runs)

    @admin.action(description=gettext_lazy("Retry selected runs"), permissions=["moderate"])
    def retry_runs(self, request: HttpRequest, runs: QuerySet[Run]) -> HttpResponse:
        return self.apply_to_selection(request, "retry", runs)

    def apply_to_selection(self, request: HttpRequest, operation: str, runs: QuerySet[Run]) -> HttpResponse:
        apply_slice = partial(batches.apply_slice, request.user, operation, runs.prefetch_related(None))
        return bulk.work(self, request, operation, apply_slice, request.get_full_path())

    def retry_view(self, request: HttpRequest, pk: uuid.UUID) -> HttpResponse:
        operator_access.require(request.user, MODERATE)
        run = self.get_object_or_404(request, pk)

        def retry() -> str:
            if run.thread.run_id != run.pk:
                raise Refused(_("The conversation has moved on since then."), reason="conflict")
            actions.retry(request.user, run.thread_id, operator=True)
            return _("The run is being tried again.")

        # The thread's page shows the new run as it works. The old run's page links to it.
        can_see_thread = request.user.has_perm("agentenkit.view_thread")
        back = self.url("thread_change", run.thread_id) if can_see_thread else ""
        return self.run_action(request, retry, back or self.url("run_change", pk))


def attempts(runs: list[Run]) -> QuerySet[Any]:
    """The root runs among these, each with the id of the `earlier` run that it retried and of its `later` retry."""
    started = Run.objects.filter(root=None, scheduled__isnull=True)
    turn = started.filter(thread=OuterRef("thread"), turn_seq=OuterRef("turn_seq")).values("pk")
    return started.filter(pk__in=[run.pk for run in runs]).annotate(
        earlier=Subquery(turn.filter(seq__lt=OuterRef("seq")).order_by("-seq")[:1]),
        later=Subquery(turn.filter(seq__gt=OuterRef("seq")).order_by("seq")[:1]),
    )
