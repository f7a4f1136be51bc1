"""How good an answer was: a person's rating, and the host's own measures."""

import uuid

from django.db import models
from django.db.models import Count, F, Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _


class Feedback(models.Model):
    """One person's rating of one answer."""

    class Rating(models.TextChoices):
        UP = "up", _("Good answer")
        DOWN = "down", _("Bad answer")

    # For `annotate` and `aggregate`.
    COUNTS = {"thumbs_up": Count("pk", filter=Q(rating="up")), "thumbs_down": Count("pk", filter=Q(rating="down"))}
    UNREVIEWED_DOWN = Q(rating="down") & (Q(thread__reviewed_at=None) | Q(updated_at__gt=F("thread__reviewed_at")))
    COMMENT_CHARS = 2000

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    thread = models.ForeignKey("agentenkit.Thread", models.CASCADE, related_name="feedback")
    run = models.ForeignKey("agentenkit.Run", models.DO_NOTHING, db_constraint=False, related_name="feedback")
    message = models.ForeignKey("agentenkit.Message", models.DO_NOTHING, db_constraint=False, related_name="feedback")
    # As `owner_key` gives it. Empty once that user has been erased.
    rater = models.CharField(max_length=260, blank=True)
    rating = models.CharField(_("rating"), max_length=4, choices=Rating)
    comment = models.TextField(_("comment"), blank=True)
    updated_at = models.DateTimeField(_("updated"), default=timezone.now, db_index=True)

    class Meta:
        verbose_name = verbose_name_plural = _("feedback")
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["rater", "message"], condition=~Q(rater=""), name="agentenkit_rated_once")
        ]

    def __str__(self) -> str:
        return f"{self.rating} {self.message_id}"


class Score(models.Model):
    """What `run.score` was given."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    thread = models.ForeignKey("agentenkit.Thread", models.CASCADE, related_name="scores")
    run = models.ForeignKey(
        "agentenkit.Run", models.DO_NOTHING, db_constraint=False, db_index=False, related_name="scores"
    )
    name = models.CharField(max_length=100)
    value = models.FloatField()
    comment = models.TextField(_("comment"), blank=True)

    class Meta:
        verbose_name = _("score")
        verbose_name_plural = _("scores")
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["run", "name"], name="agentenkit_scored_once")]

    def __str__(self) -> str:
        return f"{self.name} {self.value:g}"
