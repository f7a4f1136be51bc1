from typing import Any

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

# The actions in which the actor can type something, each with its key in the record's content.
TYPED = {"answered": "answer", "rejected": "reason"}


class AuditRecord(models.Model):
    """Who did what. It has no foreign keys, so that it outlives the rows that it names."""

    id = models.BigAutoField(primary_key=True)
    # "requested", "approved", "rejected", "edited", "answered", "expired", "withdrawn", or an operator's action.
    action = models.CharField(_("action"), max_length=30)
    # Users' primary keys. No actor: the system, code, or a visitor.
    actor = models.CharField(_("actor"), max_length=255, blank=True, db_index=True)
    requester = models.CharField(_("requester"), max_length=255, blank=True, db_index=True)
    # The name of a tool or an agent, or the id of a message.
    target = models.CharField(_("target"), max_length=200, blank=True)
    thread_id = models.UUIDField(_("thread"), null=True, db_index=True)
    run_id = models.UUIDField(_("run"), null=True)
    call_id = models.UUIDField(_("tool call"), null=True)
    # Such as the arguments "before" and "after". The one field that erasure and redaction may blank.
    content = models.JSONField(_("content"), default=dict)
    created_at = models.DateTimeField(_("time"), default=timezone.now, db_index=True)

    class Meta:
        verbose_name = _("audit record")
        verbose_name_plural = _("audit records")
        default_permissions = ["view"]

    def __str__(self) -> str:
        return f"{self.action} {self.pk}"

    def save(self, **kwargs: Any) -> None:
        if not self._state.adding:
            raise TypeError("An audit record never changes.")
        super().save(**kwargs)


class DeletedThread(models.Model):
    """Links a user to a deleted thread's audit records and sent events, so that erasure can find them."""

    id = models.BigAutoField(primary_key=True)
    thread_id = models.UUIDField()
    # A user's primary key. There is a row for the thread's owner, and one for each other user who asked or answered.
    user = models.CharField(max_length=255, db_index=True)
    is_owner = models.BooleanField()
    scope = models.CharField(max_length=200, blank=True)
    # The events that this user's runs sent or waited for. For the owner, those of all runs.
    event_keys = models.JSONField(default=list)
    deleted_at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.thread_id)
