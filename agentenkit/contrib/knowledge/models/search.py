"""What searches read. The migration adds each database's full-text index, and `search.pgvector` a column."""

from django.db import models

from agentenkit.contrib.knowledge.models.index import INDEXED, PLAIN, Document, Index, Passage, VectorSet


class Keywords(models.Model):
    """A passage's terms. On SQLite, a migration that alters this table must create its triggers again."""

    passage = models.OneToOneField(Passage, primary_key=True, related_name="+", **PLAIN)
    document = models.ForeignKey(Document, related_name="+", **PLAIN)
    index = models.ForeignKey(Index, related_name="+", **PLAIN)
    # The passages with the lowest draws are an even sample of the index.
    draw = models.IntegerField()
    language = models.CharField(max_length=20)
    length = models.IntegerField()
    # Such as "qjzhbwke:2 mxoatrpl:1". A term is the hash of a stem, and is followed by its count.
    terms = models.TextField()

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["index", "draw"], name="agentenkit_keywords_sample"),
            models.Index(fields=["index", "language"], name="agentenkit_keywords_language"),
        ]

    def __str__(self) -> str:
        return str(self.pk)


class Vector(models.Model):
    pk = models.CompositePrimaryKey("vector_set", "passage")
    vector_set = models.ForeignKey(VectorSet, related_name="+", **PLAIN)
    passage = models.ForeignKey(Passage, related_name="+", **PLAIN)
    document = models.ForeignKey(Document, related_name="+", **INDEXED)
    # Little-endian 16-bit floats, scaled to a length of 1.
    data = models.BinaryField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.pk)
