from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agentenkit.actions import admin_search, usage
from agentenkit.admin import formatting
from agentenkit.admin.base import can_read
from agentenkit.admin.data_views import DataViews
from agentenkit.admin.filters import AgentFilter, ScopeFilter, UserFilter
from agentenkit.admin.hand_overs import HandOverViews
from agentenkit.admin.live_pages import LiveAdmin
from agentenkit.admin.moderation_views import ModerationViews, ReplyForm
from agentenkit.models import Message, Thread
from agentenkit.models.search import has_words


class ThreadAdmin(ModerationViews, HandOverViews, DataViews, LiveAdmin):
    routes = (
        LiveAdmin.routes
        | ModerationViews.routes
        | HandOverViews.routes
        | DataViews.routes
        | {"<uuid:pk>/live/": "live"}
    )
    thread_lookup = "pk"
    change_list_template = "admin/agentenkit/threads.html"
    lookups = ["updated_at", "locked", "user"]
    id_lookups = ["pk", "runs__pk", "calls__pk"]
    list_display = ["short_id", "title", "agent", "owner", "live_state", "updated", "tokens", "cost"]
    list_filter = [UserFilter, ScopeFilter, "updated_at", "locked", AgentFilter]
    ordering = ["-updated_at"]
    sortable_by = ["updated"]
    search_help_text = gettext_lazy(
        "An id, user, agent or subject. If you may read transcripts, titles, messages and tool calls."
    )

    def get_queryset(self, request: HttpRequest) -> QuerySet[Thread]:
        return super().get_queryset(request).prefetch_related("user", "run")

    def get_list_display(self, request: HttpRequest) -> Any:
        return [column for column in super().get_list_display(request) if column != "title" or can_read(request)]

    def search_filter(self, request: HttpRequest, rows: QuerySet[Thread], term: str) -> Q:
        found = Q(user__in=admin_search.users_named(term)) | Q(agent=term) | Q(subject=term)
        if can_read(request):
            found |= has_words(["title"], term) | self.conversation_filter(request, rows, term, "thread")
        return found

    def status(self, row: Thread) -> tuple[str, str]:
        if row.handed_over:
            return ("running", _("With a person")) if row.operator_id else ("waiting", _("Needs a person"))
        return super().status(row.run) if row.run else ("idle", _("Idle"))

    @admin.display(description=gettext_lazy("user"))
    def owner(self, thread: Thread) -> str:
        return formatting.requester(thread.user, thread.visitor)

    @admin.display(description=gettext_lazy("updated"), ordering="updated_at")
    def updated(self, thread: Thread) -> str:
        return formatting.moment(thread.updated_at)

    @admin.display(description=gettext_lazy("tokens"))
    def tokens(self, thread: Thread) -> str:
        return formatting.number(thread.input_tokens + thread.output_tokens)

    @admin.display(description=gettext_lazy("cost"))
    def cost(self, thread: Thread) -> str:
        return formatting.cost(thread.cost_micros, thread.unpriced)

    def object_context(self, request: HttpRequest, row: Thread) -> dict[str, Any]:
        readable = can_read(request)
        facts = [
            (_("Title"), row.title if readable else ""),
            (_("State"), formatting.badge(*self.status(row))),
            (_("Locked"), _("Yes") if row.locked else ""),
            (_("Agent"), row.agent),
            (_("User"), self.owner(row)),
            (_("Scope"), row.scope),
            (_("Subject"), self.subject_link(request, row.subject)),
            (_("Latest run"), self.link(request, "run", row.run_id)),
            (_("Created"), row.created_at),
            (_("Updated"), row.updated_at),
            *formatting.usage_facts(usage.total(usage.model_calls().filter(run__thread=row))),
        ]
        contents = formatting.contents((_("Agent state"), row.state), (_("Summary"), row.summary), whole=True)
        return self.transcript(request, row) | {
            "facts": facts,
            "contents": contents if readable else [],
            "can_delete": self.has_delete_permission(request, row),
            "reply": ReplyForm(),
            "own_replies": row.messages.filter(role=Message.Role.OPERATOR, sender=request.user.pk),
        }
