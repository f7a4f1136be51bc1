import uuid
from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agentenkit.actions import admin_search, operator_access
from agentenkit.admin import formatting
from agentenkit.admin.base import can_read, posted
from agentenkit.admin.filters import AgentFilter, ToolFilter
from agentenkit.admin.live_pages import LiveAdmin
from agentenkit.admin.transcripts import call_contents
from agentenkit.definitions.policy import MODERATE, READ_TRANSCRIPT
from agentenkit.models import ToolCall


class ToolCallAdmin(LiveAdmin):
    routes = LiveAdmin.routes | {"<uuid:pk>/answer/": "answer"}
    lookups = ["status", "reason", "created_at", "thread", "run"]
    list_display = ["short_id", "name", "agent", "live_state", "reason", "created_at", "duration", "run_link"]
    list_filter = ["status", ToolFilter, "reason", "created_at", AgentFilter]
    search_help_text = gettext_lazy("A tool's name or an id. If you may read transcripts, arguments and results.")

    def get_queryset(self, request: HttpRequest) -> QuerySet[ToolCall]:
        # A result may be a megabyte.
        return super().get_queryset(request).defer("result", "display", "sources", "error_detail")

    def search_filter(self, request: HttpRequest, rows: QuerySet[ToolCall], term: str) -> Q:
        named = Q(name=term) | admin_search.in_content(ToolCall, term) if can_read(request) else Q(name=term)
        return admin_search.by_id(term, "pk", "run", "thread") or named

    @admin.display(description=gettext_lazy("run"))
    def run_link(self, call: ToolCall) -> str:
        return self.link("run", call.run_id)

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
            (_("Run"), self.run_link(row)),
            (_("Thread"), self.link("thread", row.thread_id)),
            (_("Attempts"), row.attempt),
            (_("Created"), row.created_at),
            (_("Started"), row.started_at),
            (_("Ended"), row.ended_at),
        ]
        readable = can_read(request)
        answerable = readable and row.waits_for_person and self.has_moderate_permission(request)
        return {
            "facts": facts,
            "contents": call_contents(row, whole=True) if readable else [],
            "answer": OperatorAnswer(request.user, row) if answerable else None,
        }

    def answer_view(self, request: HttpRequest, pk: uuid.UUID) -> HttpResponse:
        from agentenkit.admin.answer_form import OperatorAnswer

        operator_access.require(request.user, MODERATE, READ_TRANSCRIPT)
        call = self.get_object_or_404(request, pk)
        answer = OperatorAnswer(request.user, call, posted(request))
        done = self.submit(request, answer.form, answer.save, self.url("toolcall_change", pk))
        return done or self.render_object(request, call, answer=answer if call.waits_for_person else None)
