"""The operators' pages. They are on Django's default admin site, and `register(site)` adds them to another."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakSet

from django.contrib import admin
from django.db.models import Model

from agentenkit.admin import deletion, formatting
from agentenkit.admin.agent_list import CatalogueAdmin
from agentenkit.admin.audit import AuditRecordAdmin
from agentenkit.admin.base import ReadOnlyAdmin, add_run_button
from agentenkit.admin.batches import BatchAdmin
from agentenkit.admin.filters import ActionFilter
from agentenkit.admin.hand_overs import HandOverQueueAdmin
from agentenkit.admin.reports import OverviewAdmin, UsageAdmin
from agentenkit.admin.reviews import ReviewQueueAdmin
from agentenkit.admin.runs import RunAdmin
from agentenkit.admin.threads import ThreadAdmin
from agentenkit.admin.tool_calls import ToolCallAdmin
from agentenkit.models import AuditRecord, Run, Thread, ToolCall
from agentenkit.models.admin_proxies import Batch, Catalogue, HandOverQueue, Overview, ReviewQueue, UsageReport

__all__ = ["ReadOnlyAdmin", "add_audit_actions", "add_pages", "add_run_button", "formatting", "register"]

PAGES: dict[type[Model], Any] = {
    Thread: ThreadAdmin,
    HandOverQueue: HandOverQueueAdmin,
    ReviewQueue: ReviewQueueAdmin,
    Run: RunAdmin,
    Batch: BatchAdmin,
    ToolCall: ToolCallAdmin,
    AuditRecord: AuditRecordAdmin,
    Overview: OverviewAdmin,
    UsageReport: UsageAdmin,
    Catalogue: CatalogueAdmin,
}


_sites: WeakSet[admin.AdminSite] = WeakSet()


def register(site: admin.AdminSite) -> None:
    _sites.add(site)
    _register(site, PAGES)


def add_pages(pages: Mapping[type[Model], Any]) -> None:
    """Another app's pages, which then go wherever ours do."""
    PAGES.update(pages)
    for site in _sites:
        _register(site, pages)


def add_audit_actions(labels: Mapping[str, Any]) -> None:
    ActionFilter.labels.update(labels)


def _register(site: admin.AdminSite, pages: Mapping[type[Model], Any]) -> None:
    for model, page in pages.items():
        if not site.is_registered(model):
            site.register(model, page)


register(admin.site)
deletion.install()
