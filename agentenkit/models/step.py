import uuid

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _


class Step(models.Model):
    """One attempt at a model call or a routing decision. An answer's message takes its step's id."""

    class Kind(models.TextChoices):
        ANSWER = "answer", _("Model call")
        ROUTE = "route", _("Routing")
        SUMMARY = "summary", _("Summary")
        TITLE = "title", _("Title")
        EMBEDDING = "embedding", _("Embedding")

    class Status(models.TextChoices):
        RUNNING = "running", _("Running")
        DONE = "done", _("Done")
        FAILED = "failed", _("Failed")
        STOPPED = "stopped", _("Stopped")
        # Its worker died, or handed the run over.
        ABANDONED = "abandoned", _("Abandoned")

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    run = models.ForeignKey("agentenkit.Run", models.CASCADE, related_name="steps", verbose_name=_("run"))
    seq = models.PositiveBigIntegerField(default=0)
    kind = models.CharField(_("kind"), max_length=10, choices=Kind, default=Kind.ANSWER)
    status = models.CharField(_("state"), max_length=10, choices=Status, default=Status.RUNNING)
    agent = models.CharField(_("agent"), max_length=100)
    # Empty where code made the routing decision.
    model = models.CharField(_("model"), max_length=200, blank=True)
    attempt = models.PositiveSmallIntegerField(_("attempt"), default=1)
    # What was sent besides the conversation: "instructions", the "tools" by name, "options", and how many "turns".
    # To keep steps small, the first two are left out if the run's previous step had the same.
    request = models.JSONField(default=dict)
    # The agent that a routing step chose; empty to end.
    decision = models.CharField(_("decision"), max_length=100, blank=True)
    error = models.TextField(_("error"), blank=True)

    # What has streamed so far, saved about once a second and emptied when the step ends.
    draft_reasoning = models.TextField(blank=True)
    draft_text = models.TextField(blank=True)

    input_tokens = models.PositiveIntegerField(_("input tokens"), default=0)
    cached_tokens = models.PositiveIntegerField(_("cached tokens"), default=0)
    output_tokens = models.PositiveIntegerField(_("output tokens"), default=0)
    reasoning_tokens = models.PositiveIntegerField(_("reasoning tokens"), default=0)
    # In millionths of CURRENCY. None: unpriced.
    cost_micros = models.PositiveBigIntegerField(null=True)
    # The provider reported no usage, so it was worked out from the text.
    estimated = models.BooleanField(_("estimated"), default=False)
    # The amount reserved from each budget until it ends, by counter key.
    reservation = models.JSONField(default=dict)
    # Micros per output token, so that a sweeper can price the step if its worker dies.
    output_price = models.FloatField(default=0)

    started_at = models.DateTimeField(_("started"), default=timezone.now)
    ended_at = models.DateTimeField(_("ended"), null=True)

    class Meta:
        verbose_name = _("step")
        verbose_name_plural = _("steps")
        default_permissions = ["view"]
        indexes = [models.Index(fields=["started_at"], name="agentenkit_step_started")]

    def __str__(self) -> str:
        return f"{self.kind} {self.id}"
