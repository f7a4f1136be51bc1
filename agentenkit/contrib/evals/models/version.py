import hashlib

from django.conf import settings
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from agentenkit.models import Thread


def label_of(scope: str, number: int) -> str:
    return f"{scope}/v{number}" if scope else f"v{number}"


class Version(models.Model):
    """An agent's instructions and model, for the site or for one tenant. It never changes: an edit is a new version."""

    agent = models.CharField(_("agent"), max_length=100)
    scope = models.CharField(_("scope"), max_length=200, blank=True)
    number = models.PositiveIntegerField()
    # None: the code's, also after those change.
    instructions = models.TextField(_("instructions"), null=True)  # noqa: DJ001
    # An alias in MODELS. Empty: the code's.
    model = models.CharField(_("model"), max_length=100, blank=True)
    note = models.CharField(_("note"), max_length=200, blank=True)
    # What its author was shown: the code's instructions, and the label of the published version.
    code_instructions = models.TextField(blank=True)
    based_on = models.CharField(max_length=220, blank=True)

    created_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    created_at = models.DateTimeField(_("created"), default=timezone.now)

    class Meta:
        verbose_name = _("version")
        verbose_name_plural = _("versions")
        default_permissions = ["view"]
        permissions = [("publish_version", "Can draft, publish and roll back versions of agents")]
        constraints = [
            models.UniqueConstraint(fields=["agent", "scope", "number"], name="agentenkit_evals_version_number")
        ]

    def __str__(self) -> str:
        return f"{self.agent} {self.label}"

    @property
    def label(self) -> str:
        """Its name in `Run.versions`."""
        return label_of(self.scope, self.number)


class Release(models.Model):
    """What is published for an agent and a scope. Each change adds a row, and the newest is `current`."""

    class Action(models.TextChoices):
        PUBLISHED = "published", _("Published to all")
        SHARED = "shared", _("Published to a share")
        ROLLED_BACK = "rolled_back", _("Rolled back")
        WITHDRAWN = "withdrawn", _("Withdrew all versions")

    agent = models.CharField(max_length=100)
    scope = models.CharField(max_length=200, blank=True)
    number = models.PositiveIntegerField(default=0)
    current = models.BooleanField(default=True)
    action = models.CharField(max_length=20, choices=Action)

    # None: the code, or for a tenant whatever the site has.
    live = models.ForeignKey(Version, models.CASCADE, null=True, related_name="+")
    # The release whose `live` a rollback restores.
    previous = models.ForeignKey("self", models.SET_NULL, null=True, related_name="+")
    # The version for a share of new threads, and [timestamp, percentage] for each share that it has had.
    candidate = models.ForeignKey(Version, models.CASCADE, null=True, related_name="+")
    shares = models.JSONField(default=list)

    created_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["agent", "scope", "number"], name="agentenkit_evals_release_number"),
            models.UniqueConstraint(
                fields=["agent", "scope"], condition=models.Q(current=True), name="agentenkit_evals_release_current"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.agent} {self.action} {self.number}"

    @property
    def share(self) -> int:
        return int(self.shares[-1][1]) if self.shares else 0

    def version_for(self, thread: Thread) -> Version | None:
        """A thread is judged by the share at its creation, so that changing the share moves no thread."""
        created = thread.created_at.timestamp()
        share = next((percentage for since, percentage in reversed(self.shares) if since <= created), 0)
        bucket = int.from_bytes(hashlib.sha256(f"{self.candidate_id} {thread.pk}".encode()).digest()) % 100
        return self.candidate if bucket < share and not thread.trial else self.live
