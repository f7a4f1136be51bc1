import uuid
from datetime import timedelta
from typing import TYPE_CHECKING, Any, cast

from django.apps import apps
from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, models, router
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from agentenkit.models.fields import OrderedJSONField
from agentenkit.utils import lazy_imports

if TYPE_CHECKING:
    from agentenkit.models import Message, Run

# Large columns, which locking and following a thread do not load.
LARGE_FIELDS = ("summary", "page", "recording")


def subject_key(subject: models.Model | None) -> str:
    return "" if subject is None else f"{subject._meta.label_lower}:{subject.pk}"


def load_subject(key: str, *, lock: bool = False) -> Any:
    """The instance that a key names, or None if there is no key or it is gone.

    With `lock`, its row is held until the default database's open transaction ends.
    """
    if not key:
        return None
    label, _colon, pk = key.partition(":")
    try:
        model = apps.get_model(label)
    except LookupError:
        return None
    found = model._base_manager.using(router.db_for_write(model)).filter(pk=pk)
    # An unmanaged model may be a view, which cannot be locked.
    if lock and found.db == DEFAULT_DB_ALIAS and model._meta.managed:
        found = found.select_for_update(no_key=True)
    return found.first()


def owner_key(user: Any) -> str:
    """Identifies a user or a visitor in notices, counters and keys."""
    return f"user:{user.pk}" if user.is_authenticated else f"visitor:{getattr(user, 'key', '')}"


class Thread(models.Model):
    """A conversation. Every change to it locks this row first."""

    class Trial(models.TextChoices):
        JOB = "job", _("Background trial")
        CHAT = "chat", _("Trial chat")

    class Flag(models.IntegerChoices):
        THUMBS_DOWN = 1, _("Thumbs down")
        REGENERATED = 2, _("Regenerated")
        FAILED = 4, _("Failed")
        TOOL_FAILED = 8, _("A tool failed")
        REJECTED = 16, _("Call rejected")
        EDITED = 32, _("Call edited")
        HANDED_OVER = 64, _("Handed over")

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    user = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.CASCADE,
        null=True,
        blank=True,
        db_index=False,
        related_name="agent_threads",
        verbose_name=_("user"),
    )
    # A random key in a visitor's session. With no user and no visitor, the thread is a background one.
    visitor = models.CharField(_("visitor"), max_length=64, blank=True)
    scope = models.CharField(_("scope"), max_length=200, blank=True)
    subject = models.CharField(_("subject"), max_length=255, blank=True)
    agent = models.CharField(_("agent"), max_length=100)
    # The host's name for it, from `Agent.send`.
    key = models.CharField(_("key"), max_length=255, blank=True, default="", db_default="")
    title = models.CharField(_("title"), max_length=200, blank=True)
    state = models.JSONField(_("state"), default=dict, blank=True)
    locked = models.BooleanField(_("locked"), default=False)

    # Set if its runs have no effects. `trials.py` writes the setup, and the results that its tool calls get.
    trial = models.CharField(max_length=4, choices=Trial, blank=True, default="", db_default="")
    trial_setup = models.JSONField(default=dict, db_default={})
    recording = OrderedJSONField(null=True)

    # Set from a hand-over to a person until the hand-back. `operator` is whoever has taken it.
    handed_over_at = models.DateTimeField(_("handed over"), null=True)
    hand_over_reason = models.TextField(_("reason for the hand-over"), blank=True, default="", db_default="")
    operator = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, db_index=False, related_name="+")
    # When the agent goes on. None while the user is not waiting for a person.
    hand_back_at = models.DateTimeField(null=True)
    # A hand-over left a message that neither the agent nor a person has answered.
    unanswered = models.BooleanField(default=False, db_default=False)

    # Why it is worth reading since its last review: the sum of its `Flag`s, and the time and root run of the latest.
    flags = models.PositiveSmallIntegerField(default=0, db_default=0)
    flagged_at = models.DateTimeField(null=True)
    flagged_run_id = models.UUIDField(null=True)
    reviewed_at = models.DateTimeField(null=True)

    # The `seq` of its last event.
    seq = models.PositiveBigIntegerField(default=0)
    # Its latest root run.
    run = models.ForeignKey(
        "agentenkit.Run", models.DO_NOTHING, null=True, db_constraint=False, db_index=False, related_name="+"
    )
    # How many messages wait for that run to end, so that a thread with none needs no query for them.
    queued_messages = models.PositiveSmallIntegerField(default=0, db_default=0)
    # The highest number that a tool's source has been given.
    source_count = models.PositiveIntegerField(default=0, db_default=0)
    # The steps that stream now, by id, each with its "run", "agent" and "parent" call.
    live = models.JSONField(default=dict)

    # The tools and context that the page of the last message offers. Untrusted.
    page = OrderedJSONField(default=dict)

    # What the model is sent in place of the messages up to `summary_seq`.
    summary = models.TextField(blank=True)
    summary_seq = models.PositiveBigIntegerField(default=0)

    # Sums over its steps, kept here so that a long thread opens as fast as a short one.
    input_tokens = models.PositiveBigIntegerField(_("input tokens"), default=0)
    cached_tokens = models.PositiveBigIntegerField(_("cached tokens"), default=0)
    output_tokens = models.PositiveBigIntegerField(_("output tokens"), default=0)
    cost_micros = models.PositiveBigIntegerField(default=0)
    unpriced = models.BooleanField(_("unpriced"), default=False)
    context_tokens = models.PositiveIntegerField(default=0)
    context_limit = models.PositiveIntegerField(default=0)

    created_at = models.DateTimeField(_("created"), default=timezone.now)
    updated_at = models.DateTimeField(_("updated"), default=timezone.now)

    class Meta:
        verbose_name = _("thread")
        verbose_name_plural = _("threads")
        permissions = [("read_transcript", "Can read transcripts"), ("moderate_thread", "Can moderate threads")]
        constraints = [
            models.UniqueConstraint(
                fields=["user", "agent", "key"], condition=~models.Q(key=""), name="agentenkit_thread_key"
            )
        ]
        indexes = [
            models.Index(fields=["user", "-updated_at"], name="agentenkit_thread_user"),
            models.Index(fields=["visitor"], condition=~models.Q(visitor=""), name="agentenkit_thread_visitor"),
            models.Index(fields=["subject"], condition=~models.Q(subject=""), name="agentenkit_thread_subject"),
            models.Index(fields=["-updated_at"], name="agentenkit_thread_updated"),
            models.Index(
                fields=["-flagged_at"], condition=models.Q(flagged_at__isnull=False), name="agentenkit_thread_flagged"
            ),
            models.Index(
                fields=["handed_over_at"],
                condition=models.Q(handed_over_at__isnull=False),
                name="agentenkit_thread_handed_over",
            ),
            models.Index(
                fields=["hand_back_at"],
                condition=models.Q(hand_back_at__isnull=False),
                name="agentenkit_thread_hand_back",
            ),
            models.Index(
                fields=["operator"], condition=models.Q(operator__isnull=False), name="agentenkit_thread_operator"
            ),
        ]

    def __str__(self) -> str:
        return str(self.id)

    @property
    def status(self) -> str:
        return self.run.status if self.run else "IDLE"

    @property
    def handed_over(self) -> bool:
        return self.handed_over_at is not None

    @property
    def review_reasons(self) -> "list[Thread.Flag]":
        return [flag for flag in self.Flag if self.flags & flag]

    @property
    def flag_version(self) -> str:
        """Changes whenever it is flagged."""
        return str(self.flagged_at.timestamp()) if self.flagged_at else ""

    @property
    def version(self) -> tuple[int, uuid.UUID | None]:
        """Changes with every transition. `seq` alone can repeat if a client reuses a deleted thread's id."""
        return self.seq, self.run_id

    @property
    def owner(self) -> str:
        """As `owner_key` gives it; empty for a background thread."""
        if self.user_id is not None:
            return f"user:{self.user_id}"
        return f"visitor:{self.visitor}" if self.visitor else ""

    @property
    def definition(self) -> Any:
        """Its agent's class, or None."""
        return lazy_imports.agent_class(self.agent)

    @property
    def shared_state(self) -> dict[str, Any]:
        """The only part of the state that may leave the server."""
        shared = self.definition.shared if self.definition else ()
        return {name: self.state[name] for name in shared if name in self.state}

    def belongs_to(self, user: Any) -> bool:
        return self.owner == owner_key(user)

    def emit(self, name: str, value: Any = None, *, durable: bool = False) -> None:
        """Send an event to the thread's pages and API clients, once any open transaction commits."""
        lazy_imports.actions.emit(self, name, value, durable=durable)

    def hand_over(self, reason: str = "", *, operator: Any = None, timeout: timedelta | None = None) -> None:
        """Silence the agent, and queue the thread for a person or give it to `operator`. Raises `Refused`."""
        lazy_imports.actions.hand_over(self.pk, reason, operator=operator, timeout=timeout)
        self.refresh_from_db()

    def reply(self, operator: Any, text: str) -> "Message":
        """Answer under an operator's name. Raises `Refused`."""
        message = lazy_imports.actions.reply(operator, self.pk, text)
        self.refresh_from_db()
        return cast("Message", message)

    def hand_back(self, *, operator: Any = None) -> "Run | None":
        """Let the agent go on. Return the run that answers what is unanswered, if anything is."""
        run = lazy_imports.actions.hand_back(self.pk, operator=operator)
        self.refresh_from_db()
        return cast("Run | None", run)
