"""What is indexed. The indexer deletes these rows itself, in batches, so no foreign key cascades or is checked."""

from typing import Any

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

PLAIN: dict[str, Any] = {"on_delete": models.DO_NOTHING, "db_constraint": False, "db_index": False}
INDEXED: dict[str, Any] = PLAIN | {"db_index": True}


class Index(models.Model):
    """One for each `Knowledge` class. A class that changes its model gets a new one, since its keys mean other rows."""

    name = models.CharField(max_length=100)
    model = models.CharField(max_length=200)
    # A scan compares the index with the host's table, a page at a time. These say where the current one is.
    scan_document = models.BigIntegerField(null=True, default=0)
    scan_key = models.TextField(null=True)  # noqa: DJ001
    scan_seconds = models.FloatField(default=0)
    scan_at = models.DateTimeField(default=timezone.now)
    scanned_at = models.DateTimeField(null=True)
    error = models.TextField(default="")

    class Meta:
        verbose_name = _("index")
        verbose_name_plural = _("indexes")
        default_permissions = ["view"]
        constraints = [models.UniqueConstraint(fields=["name", "model"], name="agentenkit_index_once")]

    def __str__(self) -> str:
        return self.name


class Change(models.Model):
    """A row of the host's that was saved or deleted, and has not been indexed since."""

    name = models.CharField(max_length=100)
    key = models.TextField()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["name", "id"], name="agentenkit_change_order")]

    def __str__(self) -> str:
        return f"{self.name} {self.key}"


class Document(models.Model):
    """A row of the host's, as it was indexed."""

    index = models.ForeignKey(Index, related_name="documents", **PLAIN)
    # The row's primary key as the database casts it to text, and also as a number if it is one.
    key = models.TextField()
    number = models.BigIntegerField(null=True)
    title = models.TextField(default="")
    language = models.CharField(max_length=20)
    # Of the fields' values, and of the files' sizes and times. No digest means that the row is to be read again.
    digest = models.BigIntegerField(null=True)
    files_digest = models.BigIntegerField(null=True)
    error = models.TextField(default="")
    # The error may pass, so each scan tries again.
    retry = models.BooleanField(default=False, db_default=False)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["index", "key"], name="agentenkit_document_once")]
        indexes = [models.Index(fields=["index", "number"], name="agentenkit_document_number")]

    def __str__(self) -> str:
        return self.key


class Passage(models.Model):
    """Its content never changes. Changed text is a new passage, with a higher id."""

    index = models.ForeignKey(Index, related_name="passages", **PLAIN)
    document = models.ForeignKey(Document, related_name="passages", **INDEXED)
    position = models.IntegerField()
    section = models.TextField(default="")
    page = models.IntegerField(null=True)
    text = models.TextField()
    # Of `content`, to find a passage whose vector can be copied.
    digest = models.BigIntegerField(db_index=True)
    # The embedder would not take it.
    refused = models.BooleanField(default=False)

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["index", "id"], name="agentenkit_passage_order")]

    def __str__(self) -> str:
        return self.text[:50]

    @property
    def content(self) -> str:
        """What is searched and embedded."""
        return "\n".join(filter(None, dict.fromkeys([self.document.title, self.section, self.text])))


class VectorSet(models.Model):
    """An index's vectors from one embedder. Searches use the active set, while another may be being filled."""

    index = models.ForeignKey(Index, related_name="vector_sets", **PLAIN)
    # The embedder's identity, and what is needed to embed queries with it after the settings have changed.
    key = models.CharField(max_length=200)
    embedder = models.JSONField(default=dict)
    active = models.BooleanField(default=False)
    # Passages are embedded in the order of their ids, and this is the last that was.
    embedded_to = models.BigIntegerField(default=0)
    error = models.TextField(default="")
    failures = models.IntegerField(default=0)
    retry_at = models.DateTimeField(null=True)

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["index", "key"], name="agentenkit_vector_set_once"),
            models.UniqueConstraint(
                fields=["index"], condition=models.Q(active=True), name="agentenkit_one_active_set"
            ),
        ]

    def __str__(self) -> str:
        return self.key
