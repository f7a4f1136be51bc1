import uuid
from decimal import Decimal
from typing import Any, cast

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from agentenkit.models.message import Attachment, Message
from agentenkit.parts import File, Part, Source, Text
from agentenkit.utils import lazy_imports

ACTIVE = ["QUEUED", "RUNNING", "WAITING_FOR_INPUT"]
# The runs that a hand-over stores as completed, on which no agent worked.
NO_AGENT = Q(status="COMPLETED", started_at=None)
# Appended to a truncated answer wherever it is passed as plain text. Models and code read it, so it is not translated.
CUT_OFF = "\n\n[This answer was cut off before its end.]"

# The key of `Run.extra` that marks what an MCP client began. Subagents and retries inherit it.
OVER_MCP = "agentenkit/mcp"


class Run(models.Model):
    """An agent's work on one message: a root run, or a subagent's child run."""

    class Status(models.TextChoices):
        QUEUED = "QUEUED", _("Queued")
        RUNNING = "RUNNING", _("Running")
        WAITING = "WAITING_FOR_INPUT", _("Waiting")
        COMPLETED = "COMPLETED", _("Completed")
        CANCELLED = "CANCELLED", _("Stopped")
        FAILED = "FAILED", _("Failed")

    class Hold(models.TextChoices):
        PAUSED = "paused", _("Waiting to be resumed")
        BUDGET = "budget", _("Waiting for the budget")
        RATE_LIMIT = "rate_limit", _("Waiting for the model's rate limit")
        OUTAGE = "outage", _("Waiting for the model to be available")

    class Priority(models.IntegerChoices):
        RECOVERED = 0
        PERSON = 1
        SUBAGENT = 2
        BACKGROUND = 3

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    thread = models.ForeignKey(
        "agentenkit.Thread", models.CASCADE, db_index=False, related_name="runs", verbose_name=_("thread")
    )
    # The requester, in whose name tools run.
    user = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="agent_runs",
        verbose_name=_("user"),
    )
    # Who is charged for it in limits and budgets: "user:<pk>", "address:<ip>" for a visitor, or empty.
    account = models.CharField(max_length=260, blank=True)
    # A copy of its thread's scope, so that one index tells which tenants have queued runs.
    scope = models.CharField(max_length=200, blank=True, default="", db_default="")
    agent = models.CharField(_("agent"), max_length=100)
    status = models.CharField(_("state"), max_length=20, choices=Status, default=Status.QUEUED)

    root = models.ForeignKey(
        "self", models.DO_NOTHING, null=True, db_constraint=False, db_index=False, related_name="descendants"
    )
    parent_call = models.ForeignKey(
        "agentenkit.ToolCall", models.DO_NOTHING, null=True, db_constraint=False, db_index=False, related_name="+"
    )
    depth = models.PositiveSmallIntegerField(default=0)
    # The thread's `seq` when it was queued, and when its turn began. A retry continues the same turn.
    seq = models.PositiveBigIntegerField(default=0)
    turn_seq = models.PositiveBigIntegerField(default=0)

    # When a sweeper next checks it, in database time. While it runs, this is the end of its lease.
    next_wake_at = models.DateTimeField(null=True)
    epoch = models.PositiveIntegerField(default=0)
    worker = models.CharField(_("worker"), max_length=200, blank=True)
    # How many workers have died on it since its last committed step.
    crashes = models.PositiveSmallIntegerField(default=0)
    stop_requested = models.BooleanField(default=False)
    background = models.BooleanField(_("background"), default=False)
    # Its user made one tool call themselves, as over MCP. It ends with that call, and asks no model.
    direct = models.BooleanField(default=False, db_default=False)
    # Whether its thread is a trial's, so that the figures of production need no join.
    trial = models.BooleanField(default=False, db_default=False)
    # It starts later than it was stored, for a user who could start the agent then. That is checked again.
    had_access = models.BooleanField(default=False, db_default=False)
    queue = models.CharField(max_length=100, blank=True)
    # A scheduled run keeps its "prompt" and "state" here, and takes no part in the thread until it is due.
    # So does the run of a queued message, until the runs before it have ended.
    scheduled = models.JSONField(null=True)
    idempotency_key = models.CharField(max_length=64, blank=True)
    batch = models.CharField(_("batch"), max_length=100, blank=True, default="", db_default="")

    # Why a queued background run is not started yet, and the keys of the pauses or outages that it waits for.
    hold = models.CharField(max_length=20, choices=Hold, blank=True, default="", db_default="")
    hold_keys = models.CharField(max_length=200, blank=True, default="", db_default="")
    # How often, and since when, the model has failed it since its last committed step.
    failures = models.PositiveIntegerField(default=0, db_default=0)
    failing_since = models.DateTimeField(null=True)

    max_steps = models.PositiveIntegerField(default=25)
    model = models.CharField(max_length=100, blank=True)
    # By agent's name: the "instructions" and "model" that replace the code's, and the name of that version.
    overrides = models.JSONField(default=dict, db_default={})
    versions = models.JSONField(default=dict, db_default={})
    provider_options = models.JSONField(default=dict)
    language = models.CharField(max_length=20, blank=True)
    time_zone = models.CharField(max_length=64, blank=True, default="", db_default="")
    traceparent = models.CharField(max_length=55, blank=True)
    # Whatever else the client sent. Untrusted.
    extra = models.JSONField(default=dict)
    # For a root run, the thread's state at the start of its turn, which an edit restores. For a child run, its own.
    state = models.JSONField(default=dict)

    text = models.TextField(_("answer"), blank=True)
    error = models.TextField(_("error"), blank=True)
    error_code = models.CharField(_("error code"), max_length=100, blank=True)
    # For operators only.
    error_detail = models.TextField(_("error detail"), blank=True)

    created_at = models.DateTimeField(_("created"), default=timezone.now)
    started_at = models.DateTimeField(_("started"), null=True)
    ended_at = models.DateTimeField(_("ended"), null=True)

    class Meta:
        verbose_name = _("run")
        verbose_name_plural = _("runs")
        constraints = [
            models.UniqueConstraint(
                fields=["thread"],
                condition=Q(status__in=ACTIVE, root=None, scheduled__isnull=True),
                name="agentenkit_one_active_run",
            ),
            models.UniqueConstraint(
                fields=["idempotency_key"], condition=~Q(idempotency_key=""), name="agentenkit_run_once"
            ),
            models.CheckConstraint(
                condition=Q(ended_at__isnull=False) | Q(status__in=ACTIVE), name="agentenkit_run_end_is_dated"
            ),
        ]
        indexes = [
            models.Index(fields=["thread", "seq"], name="agentenkit_run_thread"),
            models.Index(fields=["status", "next_wake_at"], name="agentenkit_run_due"),
            models.Index(
                fields=["next_wake_at"], condition=Q(status="QUEUED", background=False), name="agentenkit_run_queue"
            ),
            models.Index(
                fields=["background", "scope", "account", "next_wake_at"],
                condition=Q(status="QUEUED", scheduled__isnull=True),
                name="agentenkit_run_turn",
            ),
            models.Index(fields=["account", "status"], name="agentenkit_run_account"),
            models.Index(fields=["batch", "status"], condition=~Q(batch=""), name="agentenkit_run_batch"),
            models.Index(
                fields=["hold_keys", "failures", "next_wake_at"], condition=~Q(hold_keys=""), name="agentenkit_run_held"
            ),
            models.Index(fields=["-created_at"], name="agentenkit_run_created"),
            models.Index(fields=["id"], condition=Q(trial=True), name="agentenkit_run_trial"),
        ]

    def __str__(self) -> str:
        return f"{self.agent} {self.id}"

    @property
    def active(self) -> bool:
        return self.status in ACTIVE

    @property
    def is_queued_message(self) -> bool:
        """A person sent its message while the thread was busy, and it has not joined the conversation."""
        return self.scheduled is not None and not self.background

    def scheduled_message(self) -> Message:
        """Unsaved."""
        assert self.scheduled is not None
        content: list[Part] = [
            Text(self.scheduled["prompt"]),
            *(File(**file) for file in self.scheduled.get("files", ())),
        ]
        client_key = self.scheduled.get("client_key", "")
        return Message.of(content, role=Message.Role.USER, sender_id=self.user_id, client_key=client_key)

    @property
    def suspended(self) -> bool:
        """It waits, and no worker has it. While it waits only for subagents that work, it counts as running."""
        return self.status in (self.Status.WAITING, self.Status.RUNNING) and not self.worker

    @property
    def priority(self) -> "Run.Priority":
        return self.Priority.RECOVERED if self.crashes else self.kind

    @property
    def kind(self) -> "Run.Priority":
        """Its priority unless it has just lost its worker. The subagents of a background run are background runs."""
        if self.background:
            return self.Priority.BACKGROUND
        return self.Priority.SUBAGENT if self.root_id else self.Priority.PERSON

    @property
    def groups(self) -> list[str]:
        return groups_of(self.kind, self.scope, self.account)

    @property
    def definition(self) -> Any:
        """Its agent's class, or None."""
        return lazy_imports.agent_class(self.agent)

    @property
    def truncated(self) -> bool:
        """Whether its answer was cut off, as by the token limit."""
        return self.text.endswith(CUT_OFF)

    @property
    def output(self) -> Any:
        """A completed run's answer as an instance of the agent's `output_model`; otherwise None."""
        model = self.definition.output_model if self.definition else None
        has_output = self.text and self.status == self.Status.COMPLETED
        return model.model_validate_json(self.text) if model and has_output else None

    @property
    def sources(self) -> list[Source]:
        """What its last answer cites."""
        answer = self.messages.filter(role="assistant").order_by("seq").last()
        return answer.sources if answer else []

    @property
    def files(self) -> "list[Attachment]":
        """The files that tools returned in its turn, with those of its subagents, in the order of their calls."""
        runs = Run.objects.filter(pk=self.pk) if self.root_id else self.thread.runs.filter(turn_seq=self.turn_seq)
        calls = self.thread.calls.filter(Q(run__in=runs) | Q(run__root__in=runs)).exclude(files=[])
        keys = [file.attachment for call in calls.order_by("message__seq", "position") for file in call.file_parts]
        rows = {str(row.pk): row for row in self.thread.attachments.filter(pk__in=filter(None, keys))}
        return [rows[key] for key in dict.fromkeys(keys) if key in rows]

    def stop(self) -> bool:
        """Stop it and its subagents. False if it had ended."""
        stopped = bool(lazy_imports.actions.stop_run(self))
        self.refresh_from_db()
        return stopped

    def retry(self) -> "Run":
        """Continue a failed or stopped run from its finished steps, and return the new run. Raises `Refused`."""
        return cast(Run, lazy_imports.actions.retry_run(self))

    def score(self, name: str, value: float | Decimal, comment: str = "") -> None:
        """Store a measure of the host's own, in place of any earlier one of that name."""
        lazy_imports.actions.score_run(self, name, value, comment)


def not_in_trial(run: str = "run") -> models.Q:
    """A filter for rows that belong to a run. Unlike a join, it reads only the small index of trials."""
    return Q(~models.Exists(Run.objects.filter(pk=models.OuterRef(run), trial=True)))


def groups_of(kind: Run.Priority, scope: str = "", account: str = "") -> list[str]:
    """Whose share of a worker's threads and connections a run uses, from the widest group to the narrowest."""
    groups = [] if kind == Run.Priority.PERSON else [kind.name]
    if scope:
        groups.append(f"{kind.name}/{scope}")
    if account:
        groups.append(f"{kind.name}/{scope}/{account}")
    return groups
