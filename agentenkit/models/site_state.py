"""Rows about the site as a whole."""

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

from agentenkit.conf import config
from agentenkit.db.clock import database_time


class Worker(models.Model):
    """A worker process's heartbeat."""

    class Stuck(models.TextChoices):
        CONNECTIONS = "connections", _("All of its database connections are held, as by hooks that hang")
        TOOLS = "tools", _("Too many tools are still running after their timeout")

    name = models.CharField(_("name"), primary_key=True, max_length=200)
    threads = models.PositiveIntegerField(pgettext_lazy("of a process", "threads"))
    busy = models.PositiveIntegerField(_("busy"))
    # Why it takes no runs, or empty.
    stuck = models.CharField(_("stuck"), max_length=20, choices=Stuck, blank=True, default="", db_default="")
    # The queues that it takes runs from, without the site id.
    queues = models.JSONField(default=list)
    started_at = models.DateTimeField(_("started"), default=timezone.now)
    # In database time.
    seen_at = models.DateTimeField()

    class Meta:
        default_permissions = ["view"]

    def __str__(self) -> str:
        return self.name

    @classmethod
    def alive(cls) -> models.QuerySet["Worker"]:
        return cls.objects.filter(seen_at__gt=database_time(-config().lease_seconds))


class Pause(models.Model):
    """An agent or a tool that operators have switched off for the whole site."""

    class Kind(models.TextChoices):
        AGENT = "agent", _("Agent")
        TOOL = "tool", _("Tool")

    id = models.BigAutoField(primary_key=True)
    kind = models.CharField(_("kind"), max_length=10, choices=Kind)
    name = models.CharField(_("name"), max_length=100)
    created_at = models.DateTimeField(_("since"), default=timezone.now)

    class Meta:
        default_permissions = ["view"]
        constraints = [models.UniqueConstraint(fields=["kind", "name"], name="agentenkit_pause_once")]

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class Outage(models.Model):
    """A model and key that lately failed a background run or limited its rate. See `engine/outages.py`."""

    key = models.CharField(primary_key=True, max_length=16)
    code = models.CharField(max_length=20)
    failures = models.PositiveBigIntegerField(default=0)
    calls_left = models.PositiveIntegerField(default=0)
    # When one call may try although none are left, in database time, and the seconds from then to the next.
    until = models.DateTimeField()
    delay = models.FloatField()
    # When it began, or the model last answered.
    since = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ["view"]

    def __str__(self) -> str:
        return self.key


class Counter(models.Model):
    """What has been used of a rate limit or budget, or one slot of that. It outlives the threads that used it."""

    key = models.CharField(primary_key=True, max_length=80)
    used = models.BigIntegerField()
    # In seconds since the epoch. After it, the count starts again.
    expires = models.BigIntegerField(db_index=True)

    class Meta:
        default_permissions = ["view"]

    def __str__(self) -> str:
        return self.key


class Lock(models.Model):
    """See `background/locks.py`."""

    name = models.CharField(primary_key=True, max_length=200)
    holder = models.UUIDField()
    # In database time.
    until = models.DateTimeField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name
