from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from django.contrib import admin, messages
from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext, pgettext

from agentenkit.actions import admin_search, moderation
from agentenkit.admin import bulk, formatting
from agentenkit.admin.base import can_read
from agentenkit.admin.filters import ActionFilter
from agentenkit.admin.live_pages import ThreadRowAdmin
from agentenkit.models import AuditRecord, Message, Pause, Thread
from agentenkit.models.audit import DeletedThread
from agentenkit.models.search import has_words


class AuditRecordAdmin(ThreadRowAdmin):
    thread_lookup = "thread_id"
    lookups = ["created_at", "thread_id"]
    id_lookups = ["thread_id", "run_id", "call_id"]
    list_display = ["created", "action_label", "target_name", "actor_name", "user_name", "thread_link"]
    list_filter = [ActionFilter, "created_at"]
    ordering = ["-pk"]
    sortable_by = []
    search_help_text = gettext_lazy(
        "A user, a tool's name or an id. If you may read transcripts, arguments and answers."
    )
    actions = ["clear_content"]

    def search_filter(self, request: HttpRequest, rows: QuerySet[AuditRecord], term: str) -> Q:
        if not can_read(request):
            return admin_search.audited_users(term) | has_words(["target"], term)
        return admin_search.audited_users(term) | admin_search.in_content(AuditRecord, term, "target")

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

    def prefetch(self, request: HttpRequest, rows: list[Any]) -> None:
        ids = {record.thread_id for record in rows}
        owners = dict(Thread.objects.filter(pk__in=ids).values_list("pk", "user"))
        deleted = DeletedThread.objects.filter(thread_id__in=ids - set(owners), is_owner=True)
        former = dict(deleted.values_list("thread_id", "user"))
        for record in rows:
            owner = owners.get(record.thread_id) or former.get(record.thread_id) or ""
            record.user = record.requester or str(owner)
            record.thread_exists = record.thread_id in owners
        names = names_of({key for each in rows for key in (each.actor, each.user, target_user(each)) if key})
        for record in rows:
            record.names, record.thread_link = names, self.link_if_kept(request, record, "thread", record.thread_id)

    def link_if_kept(self, request: HttpRequest, record: Any, model: str, pk: object) -> str:
        """A record outlives its thread, and runs and tool calls go with that."""
        return self.link(request, model, pk) if record.thread_exists or not pk else formatting.deleted(pk)

    @admin.display(description=gettext_lazy("time"))
    def created(self, row: Any) -> str:
        return formatting.moment(row.created_at)

    @admin.display(description=gettext_lazy("action"))
    def action_label(self, record: AuditRecord) -> str:
        return str(ActionFilter.labels.get(record.action, record.action))

    @admin.display(description=gettext_lazy("target"))
    def target_name(self, record: Any) -> str:
        if key := target_user(record):
            return str(record.names[key])
        if record.action in ("paused", "resumed"):
            kind, _space, name = record.target.partition(" ")
            return f"{Pause.Kind(kind).label} {name}"
        if record.action in ("replied", "redacted"):
            return f"{capfirst(Message._meta.verbose_name)} {formatting.short_id(record.target)}"
        return str(record.target)

    @admin.display(description=gettext_lazy("actor"))
    def actor_name(self, record: Any) -> str:
        return str(record.names.get(record.actor, ""))

    @admin.display(description=gettext_lazy("user"))
    def user_name(self, record: Any) -> str:
        return str(record.names.get(record.user, ""))

    @admin.display(description=gettext_lazy("thread"))
    def thread_link(self, record: Any) -> str:
        link: str = record.thread_link
        return link

    def object_context(self, request: HttpRequest, row: AuditRecord) -> dict[str, Any]:
        self.prefetch(request, [row])
        facts = [
            (_("Action"), self.action_label(row)),
            (_("Time"), row.created_at),
            (_("Actor"), self.actor_name(row)),
            (_("Requester") if row.requester else _("User"), self.user_name(row)),
            (_("Target"), self.target_name(row)),
            (_("Thread"), self.thread_link(row)),
            (pgettext("noun", "Run"), self.link_if_kept(request, row, "run", row.run_id)),
            (_("Tool call"), self.link_if_kept(request, row, "toolcall", row.call_id)),
        ]
        labels = {
            "preview": _("Preview"),
            "arguments": _("Arguments"),
            "before": _("Arguments before"),
            "after": _("Arguments after"),
            "permission": _("Permission"),
            "reason": _("Reason"),
            "answer": _("Answer"),
            "copies": _("Copies"),
        }
        stored = row.content | {"preview": formatting.preview_text(row.content.get("preview"))}
        content = [(labels.get(name, name), stored.get(name)) for name in labels | stored]
        return {"facts": facts, "contents": formatting.contents(*content, whole=True) if can_read(request) else []}


def target_user(record: AuditRecord) -> str:
    """The primary key of the user whose data was exported or erased."""
    return record.target.removeprefix("user:") if record.action in ("exported", "erased") else ""


def names_of(keys: Iterable[str]) -> dict[str, str]:
    """User names by primary key. A record may name a user who was deleted."""
    model, pks = get_user_model(), []
    for key in keys:
        with suppress(ValidationError):
            pks.append(model._meta.pk.to_python(key))
    gone = {key: _("Deleted user %s") % key for key in keys}
    return gone | {str(user.pk): user.get_username() for user in model._base_manager.filter(pk__in=pks)}
