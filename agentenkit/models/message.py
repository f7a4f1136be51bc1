import uuid
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from django.conf import settings
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from agentenkit import parts as message_parts
from agentenkit.models.search import WordIndex
from agentenkit.parts import Part


class Message(models.Model):
    class Role(models.TextChoices):
        USER = "user", _("User")
        ASSISTANT = "assistant", _("Assistant")
        # A person who replies instead of the agent.
        OPERATOR = "operator", _("Operator")
        # A note from the engine, shown to the user and sent to the model.
        SYSTEM = "system", _("Note")

    class Ending(models.TextChoices):
        WHOLE = "", _("Whole")
        STOPPED = "stopped", _("Stopped")
        TRUNCATED = "truncated", _("Cut off at the token limit")

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    thread = models.ForeignKey("agentenkit.Thread", models.CASCADE, db_index=False, related_name="messages")
    run = models.ForeignKey(
        "agentenkit.Run", models.DO_NOTHING, null=True, db_constraint=False, related_name="messages"
    )
    # Set on a subagent's messages.
    parent_call = models.ForeignKey(
        "agentenkit.ToolCall", models.DO_NOTHING, null=True, db_constraint=False, db_index=False, related_name="+"
    )
    seq = models.PositiveBigIntegerField(default=0)
    role = models.CharField(_("role"), max_length=10, choices=Role)
    agent = models.CharField(_("agent"), max_length=100, blank=True)
    sender = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    # "<owner key> <clientMessageId>": unique per sender, since a first send has no thread.
    client_key = models.CharField(max_length=420, blank=True)

    format = models.PositiveSmallIntegerField(default=message_parts.FORMAT)
    parts = models.JSONField(default=list)
    # The text parts again, for search.
    text = models.TextField(_("text"), blank=True)
    provider = models.JSONField(default=dict)
    # What the model was newly told before this answer, by topic, and the key of the "user" it was told for.
    context = models.JSONField(default=dict, db_default={})

    ending = models.CharField(max_length=10, choices=Ending, blank=True)
    # An edit, retry or regeneration replaced it. Operators still see it.
    superseded = models.BooleanField(_("superseded"), default=False)
    redacted = models.BooleanField(_("redacted"), default=False)
    # Whether it was ever rated, so that showing one that was not needs no query.
    rated = models.BooleanField(default=False, db_default=False)
    created_at = models.DateTimeField(_("created"), default=timezone.now)

    class Meta:
        verbose_name = _("message")
        verbose_name_plural = _("messages")
        default_permissions = ["view"]
        indexes = [WordIndex(fields=["text"], name="agentenkit_message_words")]
        constraints = [
            models.UniqueConstraint(fields=["thread", "seq"], name="agentenkit_message_order"),
            models.UniqueConstraint(
                fields=["client_key"], condition=~models.Q(client_key=""), name="agentenkit_message_once"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.role} {self.id}"

    @classmethod
    def of(cls, content: Sequence[Part], **fields: Any) -> "Message":
        return cls(parts=message_parts.dump(content), text=message_parts.text_of(content), **fields)

    @cached_property
    def content(self) -> list[Part]:
        return message_parts.load(self.parts)

    @property
    def sources(self) -> list[message_parts.Source]:
        return [part for part in self.content if isinstance(part, message_parts.Source)]

    @property
    def can_be_rated(self) -> bool:
        is_answer = self.role == self.Role.ASSISTANT and bool(self.text or self.ending)
        return is_answer and not (self.parent_call_id or self.redacted)

    @property
    def client_message_id(self) -> str:
        return self.client_key.partition(" ")[2]


def attachment_path(attachment: "Attachment", filename: str) -> str:
    # In case the host serves its media folder: the name cannot be guessed, and has no extension such as .html.
    return f"agentenkit/{attachment.thread_id}/{uuid.uuid4().hex}"


class Attachment(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    thread = models.ForeignKey("agentenkit.Thread", models.CASCADE, related_name="attachments")
    file = models.FileField(upload_to=attachment_path, max_length=200)
    # What models are sent: a scaled image, or text in UTF-8. Blank if `file` is such text, or is not yet prepared.
    prepared = models.FileField(upload_to=attachment_path, max_length=200, blank=True, default="", db_default="")
    # Why no model can read it: a key of `files.problems.PROBLEMS`. `file` is blank if it was past a limit.
    problem = models.CharField(max_length=20, blank=True, default="", db_default="")
    name = models.CharField(max_length=255)
    media_type = models.CharField(max_length=100)
    size = models.PositiveIntegerField()

    class Meta:
        default_permissions = ["view"]

    def __str__(self) -> str:
        return str(self.id)

    def read(self, *, prepared: bool = False) -> bytes | None:
        """With `prepared`, that copy if there is one. None if the storage does not have the file."""
        if not (stored := self.prepared if prepared and self.prepared else self.file):
            return None
        try:
            with stored.storage.open(stored.name, "rb") as file:
                return bytes(file.read())
        except FileNotFoundError:
            return None

    def delete_files(self) -> None:
        try:
            self.file.delete(save=False)
        finally:
            self.prepared.delete(save=False)
