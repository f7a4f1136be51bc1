"""The queue of threads that need a person, and a thread's views for taking it over and handing it back."""

import uuid
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from agentenkit.actions import hand_overs
from agentenkit.admin import formatting
from agentenkit.admin.live_pages import PAGE_ROWS, ThreadRowAdmin
from agentenkit.admin.reports import ReportAdmin


class HandOverQueueAdmin(ReportAdmin):
    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm("agentenkit.view_thread")

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        threads = hand_overs.handed_over_threads(request.user).prefetch_related("user", "operator")
        threads = threads.defer("state", "summary", "page")
        me = request.user.pk
        sections = []
        for key, title, found in [
            ("waiting", _("Waiting for a person"), threads.filter(operator=None)),
            ("mine", _("With you"), threads.filter(operator=me)),
            ("others", _("With others"), threads.exclude(operator=None).exclude(operator=me)),
        ]:
            rows = [(thread, formatting.requester(thread.user, thread.visitor)) for thread in found[:PAGE_ROWS]]
            count = found.count() if len(rows) == PAGE_ROWS else len(rows)
            sections.append({"key": key, "title": title, "rows": rows, "count": count, "more": count - len(rows)})
        return self.render_report(request, "hand_overs", sections=sections)


class HandOverViews(ThreadRowAdmin):
    routes = {"<uuid:pk>/take-over/": "take_over", "<uuid:pk>/hand-back/": "hand_back"}

    def take_over_view(self, request: HttpRequest, pk: uuid.UUID) -> HttpResponse:
        def take_over() -> str:
            hand_overs.hand_over(pk, operator=request.user, force="force" in request.POST)
            return _("You have this conversation. The agent is silent until you hand it back.")

        return self.run_action(request, take_over, self.url("thread_change", pk) + "#ak-reply")

    def hand_back_view(self, request: HttpRequest, pk: uuid.UUID) -> HttpResponse:
        def hand_back() -> str:
            hand_overs.hand_back(pk, operator=request.user)
            return _("The agent has this conversation again.")

        return self.run_action(request, hand_back, self.url("thread_change", pk))
