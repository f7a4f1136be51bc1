import uuid
from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, pgettext

from agentenkit.actions import admin_search, operator_access
from agentenkit.admin import formatting
from agentenkit.admin.base import can_read, posted
from agentenkit.admin.filters import AgentFilter, ToolFilter
from agentenkit.admin.live_pages import LiveAdmin
from agentenkit.admin.transcripts import call_contents
from agentenkit.definitions.policy import MODERATE, READ_TRANSCRIPT
from agentenkit.models import Thread, ToolCall
from agentenkit.models.search import has_words


class ToolCallAdmin(LiveAdmin):
    routes = LiveAdmin.routes | {"<uuid:pk>/live/": "live", "<uuid:pk>/answer/": "answer"}
    lookups = ["status", "reason", "created_at", "thread", "run"]
    id_lookups = ["pk", "run__pk", "thread__pk"]
    list_display = ["short_id", "name", "agent", "live_state", "reason", "created", "duration", "run_link"]
    list_filter = ["status", ToolFilter, "reason", "created_at", AgentFilter]
    search_help_text = gettext_lazy("An id, user or tool. If you may read transcripts, arguments and results.")

    def get_queryset(self, request: HttpRequest) -> QuerySet[ToolCall]:
        # A result may be a megabyte.
        calls = super().get_queryset(request).defer("result", "display", "sources", "error_detail")
        # A page reads the thread with the call, so that what it shows is no older than the thread's version.
        match = request.resolver_match
        return calls.select_related("thread") if match and match.kwargs else calls

    def search_filter(self, request: HttpRequest, rows: QuerySet[ToolCall], term: str) -> Q:
        names = admin_search.TOOL_NAMES
        named = admin_search.in_content(ToolCall, term, *names) if can_read(request) else has_words(names, term)
        return named | Q(thread__in=Thread.objects.filter(user__in=admin_search.users_named(term)))

    def prefetch(self, request: HttpRequest, rows: list[Any]) -> None:
        for call in rows:
            call.run_link = self.link(request, "run", call.run_id)

    def transcript(self, request: HttpRequest, row: ToolCall) -> dict[str, Any]:
        return {}

    @admin.display(description=gettext_lazy("run"))
    def run_link(self, call: Any) -> str:
        link: str = call.run_link
        return link

    def object_context(self, request: HttpRequest, row: ToolCall) -> dict[str, Any]:
        from agentenkit.admin.answer_form import OperatorAnswer

        waiting = row.status == ToolCall.Status.WAITING
        facts = [
            (_("Tool"), row.name),
            (_("State"), formatting.badge(*self.status(row))),
            (_("Waits for") if waiting else _("Waited for"), row.get_reason_display()),
            (_("Permission"), row.permission),
            (_("Expires"), row.expires_at if waiting else None),
            (_("Decided by"), row.decided_by.get_username() if row.decided_by else ""),
            (_("Agent"), row.agent),
            (pgettext("noun", "Run"), self.link(request, "run", row.run_id)),
            (_("Thread"), self.link(request, "thread", row.thread_id)),
            (_("Attempts"), row.attempt),
            (_("Created"), row.created_at),
            (_("Started"), row.started_at),
            (_("Ended"), row.ended_at),
        ]
        readable = can_read(request)
        answerable = readable and row.waits_for_person and self.has_moderate_permission(request)
        return {
            "facts": facts,
            "contents": call_contents(row, whole=True, with_preview=not answerable) if readable else [],
            "answer": OperatorAnswer(request.user, row) if answerable else None,
        }

    def answer_view(self, request: HttpRequest, pk: uuid.UUID) -> HttpResponse:
        from agentenkit.admin.answer_form import OperatorAnswer

        operator_access.require(request.user, MODERATE, READ_TRANSCRIPT)
        call = self.get_object_or_404(request, pk)
        answer = OperatorAnswer(request.user, call, posted(request))
        done = self.submit(request, answer.form, answer.save, self.url("toolcall_change", pk))
        return done or self.render_object(request, call, answer=answer if call.waits_for_person else None)
