import uuid
from typing import Any

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from agentenkit.models.fields import OrderedJSONField
from agentenkit.parts import Call, File
from agentenkit.utils import lazy_imports
from agentenkit.utils.labels import label_of

OPEN = ["ready", "running", "waiting"]
HUMAN_WAIT_REASONS = ["approval", "question", "interrupted"]
LABEL_CHARS = 100


def final_answer_id(message_id: uuid.UUID) -> uuid.UUID:
    """The id of the answer that is made of the final results of a message's calls."""
    return uuid.uuid5(message_id, "final")


class ToolCall(models.Model):
    class Status(models.TextChoices):
        READY = "ready", _("Ready")
        RUNNING = "running", _("Running")
        WAITING = "waiting", _("Waiting")
        DONE = "done", _("Done")
        FAILED = "failed", _("Failed")
        DENIED = "denied", _("Rejected")
        EXPIRED = "expired", _("Expired")
        CANCELLED = "cancelled", _("Cancelled")
        # A tool that is neither atomic nor idempotent started, and no result was stored.
        UNKNOWN = "unknown", _("Outcome unknown")

    class Reason(models.TextChoices):
        APPROVAL = "approval", _("Approval")
        QUESTION = "question", _("Question")
        INTERRUPTED = "interrupted", _("Interrupted")
        EVENT = "event", _("Event")
        BROWSER = "browser", _("Browser")
        SUBAGENT = "subagent", _("Subagent")

    class Replay(models.TextChoices):
        RECORDED = "recorded", _("Answered from the recording")
        UNRECORDED = "unrecorded", _("Not recorded")
        LIVE = "live", _("Ran live")

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    thread = models.ForeignKey(
        "agentenkit.Thread", models.CASCADE, db_index=False, related_name="calls", verbose_name=_("thread")
    )
    run = models.ForeignKey(
        "agentenkit.Run", models.DO_NOTHING, db_constraint=False, related_name="calls", verbose_name=_("run")
    )
    message = models.ForeignKey("agentenkit.Message", models.DO_NOTHING, db_constraint=False, related_name="calls")
    # Its place among the message's calls.
    position = models.PositiveSmallIntegerField(default=0)
    # The `seq` of the last event about it: an answer to an older version is refused.
    seq = models.PositiveBigIntegerField(default=0)
    agent = models.CharField(_("agent"), max_length=100)
    name = models.CharField(_("tool"), max_length=100)
    # Its tool's label, untranslated, since a tool that is known only at run time cannot be asked later.
    recorded_label = models.CharField(max_length=LABEL_CHARS, blank=True, default="", db_default="")
    source = models.CharField(max_length=20, blank=True)
    guarantee = models.CharField(max_length=10, default="plain")
    status = models.CharField(_("state"), max_length=10, choices=Status, default=Status.READY)
    attempt = models.PositiveSmallIntegerField(_("attempt"), default=0)

    proposed_arguments = OrderedJSONField(_("proposed arguments"), default=dict)
    edited_arguments = OrderedJSONField(_("edited arguments"), null=True)
    # The defaults of what the arguments leave out, by JSON pointer. They apply even if a deploy changes them.
    defaults = OrderedJSONField(_("defaults"), null=True)
    # What its card says that it will do: "title", "rows" of [label, before, after], "omitted", "url" and "private".
    preview = models.JSONField(_("preview"), null=True, default=None)
    # A hash of the preview before it was cut, for as long as the call is open.
    preview_digest = models.CharField(max_length=64, blank=True, default="", db_default="")
    # It waits again, because the preview that was approved is out of date.
    preview_changed = models.BooleanField(default=False, db_default=False)

    # Why it waits, or last waited.
    reason = models.CharField(_("waits for"), max_length=12, choices=Reason, blank=True)
    # A question's "question", "choices", "form" and "initial"; an event's "name"; a subagent's "run".
    wait = OrderedJSONField(default=dict)
    event_key = models.CharField(max_length=64, blank=True)
    # The permission needed to answer. Empty: the thread's user answers.
    permission = models.CharField(_("permission"), max_length=200, blank=True)
    # How long an approval or interruption stays open.
    approval_timeout = models.DurationField(db_column="patience")
    expires_at = models.DateTimeField(_("expires"), null=True)
    decided_by = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+", verbose_name=_("decided by")
    )

    progress = models.CharField(max_length=500, blank=True)
    result = OrderedJSONField(_("result"), null=True)
    # The result is for the model and operators; people see `display`.
    private = models.BooleanField(default=False)
    display = OrderedJSONField(null=True)
    # An MCP client that made the call gets the result although it is private.
    served = models.BooleanField(default=False, db_default=False)
    sources = OrderedJSONField(default=list)
    # The result's files, as message parts. One that could not be stored has no attachment.
    files = models.JSONField(default=list, db_default=[])
    # The result ends the run.
    final = models.BooleanField(default=False, db_default=False)
    # In a trial, where its result came from.
    replay = models.CharField(max_length=10, choices=Replay, blank=True, default="", db_default="")
    # For operators only.
    error_detail = models.TextField(_("error detail"), blank=True)

    created_at = models.DateTimeField(_("created"), default=timezone.now)
    started_at = models.DateTimeField(_("started"), null=True)
    ended_at = models.DateTimeField(_("ended"), null=True)

    class Meta:
        verbose_name = _("tool call")
        verbose_name_plural = _("tool calls")
        default_permissions = ["view"]
        indexes = [
            models.Index(fields=["thread", "status"], name="agentenkit_call_thread"),
            models.Index(fields=["created_at"], condition=Q(status="waiting"), name="agentenkit_call_waiting"),
            models.Index(fields=["event_key"], condition=~Q(event_key=""), name="agentenkit_call_event"),
            models.Index(fields=["-created_at"], name="agentenkit_call_created"),
        ]

    def __str__(self) -> str:
        return f"{self.name} {self.id}"

    @property
    def label(self) -> str:
        """What people call its tool, in the current language."""
        agent = None if self.source else lazy_imports.agent_class(self.agent)
        for tool in agent.tools if agent else ():
            if getattr(tool, "name", "") == self.name and (label := getattr(tool, "label", "")):
                return str(label)
        return gettext(self.recorded_label) if self.recorded_label else label_of(self.name)

    @property
    def arguments(self) -> dict[str, Any]:
        """As proposed or edited, without the defaults."""
        arguments: dict[str, Any] = self.proposed_arguments if self.edited_arguments is None else self.edited_arguments
        return arguments

    @property
    def asked(self) -> Call:
        """The call as the model sent it."""
        return [part for part in self.message.content if isinstance(part, Call)][self.position]

    @property
    def shown_result(self) -> Any:
        return self.display if self.private else self.result

    def shown_preview(self, *, can_respond: bool = False) -> dict[str, Any] | None:
        """A question that the tool goes on to ask has none, since others may answer that."""
        preview: dict[str, Any] | None = self.preview
        is_own_card = self.reason in (self.Reason.APPROVAL, self.Reason.INTERRUPTED)
        return preview if preview and is_own_card and (can_respond or not preview["private"]) else None

    @property
    def file_parts(self) -> list[File]:
        return [File(**part) for part in self.files]

    @property
    def shown_files(self) -> list[File]:
        """A subagent's files are shown on the calls that returned them."""
        return [] if self.reason == self.Reason.SUBAGENT else self.file_parts

    @property
    def open(self) -> bool:
        return self.status in OPEN

    @property
    def waits_for_person(self) -> bool:
        return self.status == self.Status.WAITING and self.reason in HUMAN_WAIT_REASONS

    @property
    def was_previewed(self) -> bool:
        """Whether it has had a card that showed a preview, or would have if its tool had had one."""
        return self.reason == self.Reason.APPROVAL or bool(self.preview_digest)

    @property
    def overdue(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()

    @property
    def for_owner(self) -> bool:
        """Whether the thread's user answers it, rather than an approver or, in a background thread, an operator."""
        return not self.permission and bool(self.thread.owner)

    @property
    def version(self) -> int:
        """It changes whenever the call's card does."""
        return self.seq

    def respond(
        self,
        user: Any,
        *,
        approved: bool = True,
        arguments: dict[str, Any] | None = None,
        reason: str = "",
        payload: Any = None,
        version: int | None = None,
    ) -> None:
        """Answer its card as `user`. Raises `Refused`, also if its `version` (by default this instance's) is old."""
        seen = self.version if version is None else version
        lazy_imports.actions.respond(
            user, self.pk, approved=approved, arguments=arguments, reason=reason, payload=payload, seen=seen
        )
        self.refresh_from_db()
