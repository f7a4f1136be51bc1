from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from django.contrib import admin, messages
from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from agentenkit.actions import admin_search, moderation
from agentenkit.admin import bulk, formatting
from agentenkit.admin.base import can_read
from agentenkit.admin.filters import ActionFilter
from agentenkit.admin.live_pages import ThreadRowAdmin
from agentenkit.models import AuditRecord

SEARCHED_USERS = 100


class AuditRecordAdmin(ThreadRowAdmin):
    thread_lookup = "thread_id"
    lookups = ["created_at", "thread_id"]
    list_display = ["created_at", "action_label", "target", "actor_name", "requester_name", "thread_link"]
    list_filter = [ActionFilter, "created_at"]
    ordering = ["-pk"]
    sortable_by = []
    search_help_text = gettext_lazy(
        "A user, a tool's name or an id. If you may read transcripts, arguments and answers."
    )
    actions = ["clear_content"]

    def search_filter(self, request: HttpRequest, rows: QuerySet[AuditRecord], term: str) -> Q:
        users = [str(pk) for pk in admin_search.users_named(term).values_list("pk", flat=True)[:SEARCHED_USERS]]
        ids = admin_search.by_id(term, "thread_id", "run_id", "call_id")
        found = ids | Q(target=term) | Q(actor__in=[term, *users]) | Q(requester__in=[term, *users])
        return found | admin_search.in_content(AuditRecord, term) if can_read(request) and not ids else found

    @admin.action(description=gettext_lazy("Remove the content of selected records"), permissions=["erase"])
    def clear_content(self, request: HttpRequest, records: QuerySet[AuditRecord]) -> HttpResponse | None:
        if "confirmed" not in request.POST:
            chosen = bulk.selection(request)
            count = moderation.with_removable_content(records).count()
            title = _("Remove the content of these audit records?")
            return self.render(request, "clear", title, count=count, chosen=chosen, back=request.get_full_path())
        count = moderation.clear_audit_content(request.user, records)
        done = ngettext("The content of %s record was removed.", "The content of %s records was removed.", count)
        self.message_user(request, done % count, messages.SUCCESS if count else messages.WARNING)
        return None

    def prefetch(self, rows: list[Any]) -> None:
        names = names_of({key for record in rows for key in (record.actor, record.requester) if key})
        for record in rows:
            record.names = names

    @admin.display(description=gettext_lazy("action"))
    def action_label(self, record: AuditRecord) -> str:
        return str(ActionFilter.labels.get(record.action, record.action))

    @admin.display(description=gettext_lazy("actor"))
    def actor_name(self, record: Any) -> str:
        return str(record.names.get(record.actor, ""))

    @admin.display(description=gettext_lazy("requester"))
    def requester_name(self, record: Any) -> str:
        return str(record.names.get(record.requester, ""))

    @admin.display(description=gettext_lazy("thread"))
    def thread_link(self, record: AuditRecord) -> str:
        return self.link("thread", record.thread_id)

    def object_context(self, request: HttpRequest, row: AuditRecord) -> dict[str, Any]:
        self.prefetch([row])
        facts = [
            (_("Action"), self.action_label(row)),
            (_("Time"), row.created_at),
            (_("Actor"), self.actor_name(row)),
            (_("Requester"), self.requester_name(row)),
            (_("Target"), row.target),
            (_("Thread"), self.thread_link(row)),
            (_("Run"), self.link("run", row.run_id)),
            (_("Tool call"), self.link("toolcall", row.call_id)),
        ]
        labels = {
            "arguments": _("Arguments"),
            "before": _("Arguments before"),
            "after": _("Arguments after"),
            "permission": _("Permission"),
            "reason": _("Reason"),
            "answer": _("Answer"),
            "copies": _("Copies"),
        }
        content = [(labels.get(name, name), row.content.get(name)) for name in labels | row.content]
        return {"facts": facts, "contents": formatting.contents(*content, whole=True) if can_read(request) else []}


def names_of(keys: Iterable[str]) -> dict[str, str]:
    """User names by primary key. A record may name a user who was deleted."""
    model, pks = get_user_model(), []
    for key in keys:
        with suppress(ValidationError):
            pks.append(model._meta.pk.to_python(key))
    gone = {key: _("Deleted user %s") % key for key in keys}
    return gone | {str(user.pk): user.get_username() for user in model._base_manager.filter(pk__in=pks)}
