"""Which columns can hold what a user, a model or a tool wrote.

Every text or JSON column can, unless it has choices or is listed here. So redaction and erasure cover a new one.
"""

from collections.abc import Collection
from typing import Any

from django.db.models import Field, Model

TEXT_TYPES = {"CharField", "TextField", "JSONField", "FileField", "SlugField", "BinaryField"}

# Names from the host's code, keys and figures.
CONTENT_FREE = {
    "Attachment": {"file", "prepared", "problem", "media_type"},
    "AuditRecord": {"action", "actor", "requester", "target"},
    "Counter": {"key"},
    "DeletedThread": {"user", "scope", "event_keys"},
    "Event": {"type"},
    "Feedback": {"rater"},
    "LedgerEntry": {"scope", "thread_agent", "agent", "model", "versions"},
    "Lock": {"name"},
    "Memory": {"scope", "store"},
    "Message": {"agent", "client_key"},
    "Outage": {"key", "code"},
    "Pause": {"name"},
    "PendingRemoval": {"store", "user", "scope"},
    "Run": {
        "account",
        "scope",
        "agent",
        "worker",
        "queue",
        "idempotency_key",
        "batch",
        "hold_keys",
        "time_zone",
        "model",
        "overrides",
        "versions",
        "language",
        "traceparent",
        "error_code",
    },
    "Score": {"name"},
    "SentEvent": {"key", "scope"},
    "Step": {"agent", "model", "decision", "reservation"},
    "Thread": {"visitor", "scope", "subject", "agent", "key", "live", "trial_setup"},
    "ToolCall": {"agent", "name", "recorded_label", "source", "guarantee", "event_key", "permission"},
    "Worker": {"name", "queues"},
}

# JSON columns whose outermost keys the code reads, each with those keys whose values are not content.
FIXED_KEYS: dict[str, Collection[str]] = {
    "AuditRecord.content": {"permission"},
    "Event.data": {
        *("agent", "attempt", "decision", "endedAt", "errorCode", "kind"),
        *("parentToolCallId", "reason", "startedAt", "state", "status", "step", "written", "renamed"),
    },
    "Message.context": {"user"},
    "Message.provider": {"connection", "left_out"},
    "Step.request": {"turns", "tools"},
    "Thread.page": {"tab"},
    "ToolCall.files": {"type", "media_type", "attachment"},
    "ToolCall.preview": (),
    "ToolCall.sources": {"number"},
    "ToolCall.wait": {"run", "form", "scope", "tab", "offered_by"},
}


def content_fields(model: type[Model]) -> list["Field[Any, Any]"]:
    free = CONTENT_FREE.get(model.__name__, ())
    return [
        field
        for field in model._meta.concrete_fields
        if field.get_internal_type() in TEXT_TYPES and not field.choices and field.name not in free
    ]


def without_content(model: type[Model], *, keep: Collection[str] = ()) -> dict[str, Any]:
    """The values that empty a row, for `update`."""
    return {field.name: field.get_default() for field in content_fields(model) if field.name not in keep}
