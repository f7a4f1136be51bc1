"""Proxies with no table and no permissions: they put the reports in the admin's menu."""

from django.utils.translation import gettext_lazy as _

from agentenkit.models.run import Run
from agentenkit.models.site_state import Pause, Worker
from agentenkit.models.step import Step
from agentenkit.models.thread import Thread


class Overview(Worker):
    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name = verbose_name_plural = _("overview")


class UsageReport(Step):
    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name = verbose_name_plural = _("usage")


class Catalogue(Pause):
    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name = verbose_name_plural = _("agents and tools")


class HandOverQueue(Thread):
    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name = verbose_name_plural = _("needs a person")


class ReviewQueue(Thread):
    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name = verbose_name_plural = _("to review")


class Batch(Run):
    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name = _("batch")
        verbose_name_plural = _("batches")
