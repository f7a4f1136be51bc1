"""The operators' pages. They are on Django's default admin site, and `register(site)` adds them to another."""

from django.contrib import admin

from agentenkit.admin import deletion
from agentenkit.admin.agent_list import CatalogueAdmin
from agentenkit.admin.audit import AuditRecordAdmin
from agentenkit.admin.batches import BatchAdmin
from agentenkit.admin.hand_overs import HandOverQueueAdmin
from agentenkit.admin.reports import OverviewAdmin, UsageAdmin
from agentenkit.admin.runs import RunAdmin
from agentenkit.admin.threads import ThreadAdmin
from agentenkit.admin.tool_calls import ToolCallAdmin
from agentenkit.models import AuditRecord, Run, Thread, ToolCall
from agentenkit.models.admin_proxies import Batch, Catalogue, HandOverQueue, Overview, UsageReport

__all__ = ["register"]

PAGES = {
    Thread: ThreadAdmin,
    HandOverQueue: HandOverQueueAdmin,
    Run: RunAdmin,
    Batch: BatchAdmin,
    ToolCall: ToolCallAdmin,
    AuditRecord: AuditRecordAdmin,
    Overview: OverviewAdmin,
    UsageReport: UsageAdmin,
    Catalogue: CatalogueAdmin,
}


def register(site: admin.AdminSite) -> None:
    for model, page in PAGES.items():
        if not site.is_registered(model):
            site.register(model, page)


register(admin.site)
deletion.install()
