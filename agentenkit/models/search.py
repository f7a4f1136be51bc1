"""Finding words in a large table: by a full-text index on PostgreSQL, and by a scan elsewhere."""

from typing import Any

from django.db import connection
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.backends.ddl_references import Statement, Table
from django.db.models import BooleanField, F, Func, Index, IntegerField, Model, Q, Value
from django.db.models.lookups import GreaterThan

# "simple" favours no language. PostgreSQL refuses a vector past 1 MB, which would fail the row's insert.
INDEXED_CHARS = 50_000
WORDS = f"to_tsvector('simple'::regconfig, left(%(expressions)s, {INDEXED_CHARS}))"


class WordIndex(Index):
    """A full-text index on one text field."""

    def create_sql(
        self, model: type[Model], schema_editor: BaseDatabaseSchemaEditor, using: str = "", **kwargs: Any
    ) -> Statement:
        quote = schema_editor.quote_name
        column = quote(self.fields[0])
        # Elsewhere the index stays empty, so that migrations can treat it like any other.
        body = f"({column}) WHERE 0 = 1"
        if schema_editor.connection.vendor == "postgresql":
            body = f"USING gin ({WORDS % {'expressions': column}})"
        table = Table(model._meta.db_table, quote)
        return Statement("CREATE INDEX %(name)s ON %(table)s %(body)s", name=quote(self.name), table=table, body=body)


def words_of(field: str) -> Func:
    """The PostgreSQL expression that `WordIndex` indexes."""
    return Func(F(field), template=WORDS)


def matches(field: str, query: Func) -> Q:
    return Q(Func(words_of(field), query, template="%(expressions)s", arg_joiner=" @@ ", output_field=BooleanField()))


def word_filters(field: str, words: str) -> list[Q]:
    """Together they find the rows whose field has all of these words. Joined by OR, they could not use the index."""
    scan = Q(*[(f"{field}__icontains", word) for word in words.split()])
    if connection.vendor != "postgresql":
        return [scan]
    # The size in bytes is known without reading the text.
    is_long = GreaterThan(Func(F(field), function="octet_length", output_field=IntegerField()), INDEXED_CHARS)
    query = Func(Value(words), template="plainto_tsquery('simple'::regconfig, %(expressions)s)")
    return [matches(field, query), Q(is_long) & scan]
