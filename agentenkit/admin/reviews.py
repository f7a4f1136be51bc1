"""The queue of threads that are worth reading."""

from typing import Any

from django.core.paginator import Paginator
from django.db.models import Prefetch, TextField
from django.db.models.functions import Concat, Left
from django.http import HttpRequest, HttpResponse
from django.utils.translation import ngettext

from agentenkit import actions
from agentenkit.admin import formatting
from agentenkit.admin.live_pages import PAGE_ROWS
from agentenkit.admin.reports import ReportAdmin
from agentenkit.errors import Refused
from agentenkit.models import Feedback, Run, Thread
from agentenkit.utils.values import clean_text

EXCERPT_CHARS = 300
COMMENTS_SHOWN = 3
SHOWN_FIELDS = ("title", "agent", "scope", "user", "visitor", "flags", "flagged_at", "flagged_run_id")


class ReviewQueueAdmin(ReportAdmin):
    routes = ReportAdmin.routes | {"mark/": "mark"}

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm("agentenkit.view_thread")

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        agent = clean_text(request.GET.get("agent", ""))
        reason = Thread.Flag.__members__.get(request.GET.get("reason", "").upper())
        agents = actions.flagged_threads(request.user).order_by("agent").values_list("agent", flat=True).distinct()
        comments = Feedback.objects.filter(Feedback.UNREVIEWED_DOWN).exclude(comment="").order_by("-updated_at")
        threads = actions.flagged_threads(request.user, agent, reason).only(*SHOWN_FIELDS)
        threads = threads.prefetch_related("user", Prefetch("feedback", comments[:COMMENTS_SHOWN], "complaints"))
        page = Paginator(threads, PAGE_ROWS).get_page(request.GET.get("p"))
        # A run has an answer or an error. One more character tells the template that it was cut.
        excerpt = Left(Concat("text", "error", output_field=TextField()), EXCERPT_CHARS + 1)
        runs = Run.objects.only("pk").annotate(excerpt=excerpt).in_bulk([thread.flagged_run_id for thread in page])
        return self.render_report(
            request,
            "reviews",
            rows=[
                (each, formatting.requester(each.user, each.visitor), runs.get(each.flagged_run_id)) for each in page
            ],
            page=page,
            counts=actions.flag_counts(request.user, agent),
            reason=reason,
            agents=list(agents),
            agent=agent,
            excerpt_chars=EXCERPT_CHARS,
        )

    def mark_view(self, request: HttpRequest) -> HttpResponse:
        """Each `seen` is a thread's id and its `flag_version`."""

        def mark() -> str:
            seen = dict(each.partition(" ")[::2] for each in request.POST.getlist("seen")[:PAGE_ROWS])
            if stayed := actions.mark_reviewed(request.user, seen):
                message = ngettext(
                    "%s conversation has something new to review, so it stays in the queue.",
                    "%s conversations have something new to review, so they stay in the queue.",
                    stayed,
                )
                raise Refused(message % stayed, reason="conflict")
            done = ngettext(
                "%s conversation is marked as reviewed.", "%s conversations are marked as reviewed.", len(seen)
            )
            return done % len(seen)

        return self.run_action(request, mark, f"{self.url('reviewqueue_changelist')}?{request.GET.urlencode()}")
