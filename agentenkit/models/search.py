"""Finding words in a large table: by a full-text index on PostgreSQL, and by a scan elsewhere."""

from typing import Any

from django.db import connection
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.backends.ddl_references import Statement, Table
from django.db.models import BooleanField, F, Func, Index, Model, Q, Value

# "simple" favours no language. PostgreSQL refuses a vector past 1 MB, which would fail the row's insert.
WORDS = "to_tsvector('simple'::regconfig, left(%(expressions)s, 50000))"


class WordIndex(Index):
    """Serves `has_words` on one text field."""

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


def has_words(field: str, words: str) -> Q:
    """Rows whose field has all of these words. Only PostgreSQL insists on whole ones."""
    if connection.vendor != "postgresql":
        return Q(*[(f"{field}__icontains", word) for word in words.split()])
    wanted = Func(Value(words), template="plainto_tsquery('simple'::regconfig, %(expressions)s)")
    held = Func(F(field), template=WORDS)
    return Q(Func(held, wanted, template="%(expressions)s", arg_joiner=" @@ ", output_field=BooleanField()))
