"""The figures of deleted threads and of embeddings outside any run, for the admin's reports."""

from django.conf import settings
from django.db import models
from django.db.models.signals import class_prepared, pre_delete
from django.dispatch import receiver

from agentenkit.models.thread import Thread
from agentenkit.utils import lazy_imports


class LedgerEntry(models.Model):
    """A deleted thread's root run, model call or rating, or an embedding call with no thread. It holds no content."""

    class Kind(models.TextChoices):
        RUN = "run"
        MODEL_CALL = "model_call"
        RATING = "rating"

    # The id of the run, step or rating, so that none is entered twice.
    id = models.UUIDField(primary_key=True, editable=False)
    kind = models.CharField(max_length=10, choices=Kind)

    thread_id = models.UUIDField(db_index=True, null=True)
    # The thread's own values, so that `Policy.moderated` can filter entries.
    scope = models.CharField(max_length=200, blank=True)
    thread_agent = models.CharField(max_length=100)
    thread_user = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    thread_created_at = models.DateTimeField(null=True)

    # The root run, and the requester.
    run_id = models.UUIDField(null=True)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    agent = models.CharField(max_length=100)
    model = models.CharField(max_length=200, blank=True)
    # For a run: each agent that took part in its turn, with the name of its version, or "" for its code.
    versions = models.JSONField(default=dict, db_default={})
    # For a rating, a thumbs down.
    failed = models.BooleanField(default=False)

    input_tokens = models.PositiveIntegerField(default=0)
    cached_tokens = models.PositiveIntegerField(default=0)
    output_tokens = models.PositiveIntegerField(default=0)
    reasoning_tokens = models.PositiveIntegerField(default=0)
    # In millionths of CURRENCY. None: unpriced, or a run.
    cost_micros = models.PositiveBigIntegerField(null=True)

    # For a run, when it was created.
    started_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True)

    class Meta:
        verbose_name_plural = "ledger entries"
        default_permissions = ()
        indexes = [models.Index(fields=["kind", "started_at"], name="agentenkit_ledger_started")]

    def __str__(self) -> str:
        return f"{self.kind} {self.id}"


@receiver(pre_delete, sender=Thread)
def _before_deletion(instance: Thread, **kwargs: object) -> None:
    lazy_imports.actions.close_thread(instance.pk)


@receiver(class_prepared)
def _connect_proxy(sender: type[models.Model], **kwargs: object) -> None:
    """A deletion through a host's proxy of Thread is signalled under the proxy's class."""
    if issubclass(sender, Thread):
        pre_delete.connect(_before_deletion, sender)
