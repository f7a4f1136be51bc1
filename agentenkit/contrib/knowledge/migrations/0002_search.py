from collections.abc import Callable
from typing import Any

import django.db.models.deletion
from django.db import migrations, models

KEYWORDS = "agentenkit_knowledge_keywords"
FULL_TEXT = "agentenkit_knowledge_fulltext"
VECTORS = "agentenkit_knowledge_vector"

ADD = f"INSERT INTO {FULL_TEXT} (rowid, terms) VALUES (new.passage_id, new.terms);"
REMOVE = f"INSERT INTO {FULL_TEXT} ({FULL_TEXT}, rowid, terms) VALUES ('delete', old.passage_id, old.terms);"
TRIGGERS = {"insert": ADD, "delete": REMOVE, "update": REMOVE + ADD}
CREATE = {
    "postgresql": [
        f"ALTER TABLE {KEYWORDS} ADD COLUMN lexemes tsvector GENERATED ALWAYS AS (strip(terms::tsvector)) STORED",
        # Every search reads the whole list of pending entries.
        f"CREATE INDEX {FULL_TEXT} ON {KEYWORDS} USING gin (lexemes) WITH (gin_pending_list_limit = 2048)",
        # Values that are compressed, or stored apart from their row, are slow to scan.
        f"ALTER TABLE {KEYWORDS} SET (toast_tuple_target = 8160)",
        f"ALTER TABLE {VECTORS} SET (toast_tuple_target = 8160)",
    ],
    "sqlite": [
        f"CREATE VIRTUAL TABLE {FULL_TEXT} USING fts5(terms, content={KEYWORDS}, content_rowid=passage_id, detail=none, columnsize=0, tokenize=\"ascii separators '0123456789'\")",
        *(f"CREATE TRIGGER {FULL_TEXT}_{on} AFTER {on} ON {KEYWORDS} BEGIN {sql} END" for on, sql in TRIGGERS.items()),
    ],
}
DROP = {"sqlite": [*(f"DROP TRIGGER {FULL_TEXT}_{on}" for on in TRIGGERS), f"DROP TABLE {FULL_TEXT}"]}


def running(statements: dict[str, list[str]]) -> Callable[..., None]:
    def run(apps: object, schema_editor: Any) -> None:
        for sql in statements.get(schema_editor.connection.vendor, []):
            schema_editor.execute(sql)

    return run


class Migration(migrations.Migration):
    dependencies = [
        ("agentenkit_knowledge", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Vector",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "vector_set", "passage", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("data", models.BinaryField()),
                (
                    "document",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="agentenkit_knowledge.document",
                    ),
                ),
                (
                    "passage",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="agentenkit_knowledge.passage",
                    ),
                ),
                (
                    "vector_set",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="agentenkit_knowledge.vectorset",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Keywords",
            fields=[
                (
                    "passage",
                    models.OneToOneField(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="agentenkit_knowledge.passage",
                    ),
                ),
                ("draw", models.IntegerField()),
                ("language", models.CharField(max_length=20)),
                ("length", models.IntegerField()),
                ("terms", models.TextField()),
                (
                    "document",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="agentenkit_knowledge.document",
                    ),
                ),
                (
                    "index",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="agentenkit_knowledge.index",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["index", "draw"], name="agentenkit_keywords_sample"),
                    models.Index(fields=["index", "language"], name="agentenkit_keywords_language"),
                ],
            },
        ),
        migrations.RunPython(running(CREATE), running(DROP)),
    ]
