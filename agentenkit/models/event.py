import hashlib

from django.db import models
from django.utils import timezone

from agentenkit.utils.values import dumps

SHARED_CHARS = 32


def digest(*names: object) -> str:
    """A key of fixed length for names of any length."""
    return hashlib.sha256(dumps([str(name) for name in names]).encode(errors="surrogatepass")).hexdigest()


def event_key(name: str, key: object, scope: str) -> str:
    """A sent event's primary key. Keys that differ only in scope share a prefix, which `in_any_scope` uses."""
    unscoped = digest(name, key)
    return unscoped[:SHARED_CHARS] + digest(name, key, scope)[SHARED_CHARS:] if scope else unscoped


def in_any_scope(key: str) -> tuple[str, str]:
    """The range of an event's keys in every scope."""
    prefix = key[:SHARED_CHARS]
    return prefix.ljust(len(key), "0"), prefix.ljust(len(key), "f")


class Event(models.Model):
    """An entry in a thread's log of changes. It holds small values, and refers to the rows that have the content."""

    class Type(models.TextChoices):
        STATE_CHANGE = "STATE_CHANGE"  # state, startedAt, endedAt, errorCode
        RUN_REFUSED = "RUN_REFUSED"  # reason
        STEP_STARTED = "STEP_STARTED"  # step, kind, agent, attempt
        STEP_FINISHED = "STEP_FINISHED"  # step, kind, agent, status. An answer's step ends in its message.
        MESSAGE_APPENDED = "MESSAGE_APPENDED"  # streamed, rewritten
        TOOL_CALL = "TOOL_CALL"  # attempt
        TOOL_PROGRESS = "TOOL_PROGRESS"
        INPUT_REQUIRED = "INPUT_REQUIRED"  # reason
        HITL_RESPONSE = "HITL_RESPONSE"  # approved
        TOOL_CALL_RESULT = "TOOL_CALL_RESULT"
        SHARED_STATE = "SHARED_STATE"
        CUSTOM = "CUSTOM"  # name, value
        THREAD_UPDATED = "THREAD_UPDATED"
        PAGE_CHANGED = "PAGE_CHANGED"
        FEEDBACK = "FEEDBACK"
        # No client is told of it.
        REVIEWED = "REVIEWED"
        # Messages were superseded, or content was `removed`: followers start again from a snapshot.
        HISTORY_CHANGED = "HISTORY_CHANGED"

    pk = models.CompositePrimaryKey("thread_id", "seq")
    thread = models.ForeignKey("agentenkit.Thread", models.CASCADE, db_index=False, related_name="events")
    seq = models.PositiveBigIntegerField()
    type = models.CharField(max_length=20)
    run_id = models.UUIDField(null=True)
    message_id = models.UUIDField(null=True)
    call_id = models.UUIDField(null=True)
    data = models.JSONField(default=dict)
    # Random, and the same for the events of one transition: after a lost connection it tells whether that committed.
    stamp = models.BigIntegerField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ["view"]

    def __str__(self) -> str:
        return f"{self.seq} {self.type}"


class SentEvent(models.Model):
    """What `send_event` was given, kept until pruned so that a later `Wait` finds it."""

    # As `event_key` gives it.
    key = models.CharField(primary_key=True, max_length=64)
    name = models.CharField(max_length=200)
    # None: it was sent before events had scopes.
    scope = models.TextField(null=True)  # noqa: DJ001
    data = models.JSONField(null=True)
    # Set if a tool or hook sent it, so that erasure and redaction find its data.
    thread_id = models.UUIDField(null=True, db_index=True)
    run_id = models.UUIDField(null=True)
    delivered = models.BooleanField(default=False)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ["view"]
        indexes = [
            models.Index(fields=["created_at"], condition=models.Q(delivered=False), name="agentenkit_undelivered")
        ]

    def __str__(self) -> str:
        return self.name
