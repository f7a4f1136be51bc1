import uuid

from django.conf import settings
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from agentenkit.models.search import WordIndex


class Memory(models.Model):
    """A fact that an agent remembers about a user, across the threads of one scope."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="agent_memories")
    scope = models.CharField(_("scope"), max_length=200, blank=True)
    text = models.TextField(_("text"))
    # Where it was stored, so that a redaction can find it.
    thread = models.ForeignKey("agentenkit.Thread", models.SET_NULL, null=True, related_name="memories")
    run = models.ForeignKey("agentenkit.Run", models.SET_NULL, null=True, related_name="memories")
    # The class of the store that was given a copy, if not the default one.
    store = models.CharField(max_length=255, blank=True, default="", db_default="")
    created_at = models.DateTimeField(_("created"), default=timezone.now)

    class Meta:
        verbose_name = _("memory")
        verbose_name_plural = _("memories")
        default_permissions = ["view"]
        indexes = [WordIndex(fields=["text"], name="agentenkit_memory_words")]

    def __str__(self) -> str:
        return str(self.id)


class PendingRemoval(models.Model):
    """A deleted memory that a store has yet to remove. It holds no text."""

    id = models.BigAutoField(primary_key=True)
    store = models.CharField(max_length=255)
    memory_id = models.UUIDField(db_index=True)
    # The user's primary key, without a foreign key: the user may have been deleted too.
    user = models.CharField(max_length=255)
    scope = models.CharField(max_length=200, blank=True)
    tried_at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.memory_id)
