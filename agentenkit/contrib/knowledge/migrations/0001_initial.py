import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Change",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                ("key", models.TextField()),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["name", "id"], name="agentenkit_change_order")],
            },
        ),
        migrations.CreateModel(
            name="Index",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                ("model", models.CharField(max_length=200)),
                ("scan_document", models.BigIntegerField(default=0, null=True)),
                ("scan_key", models.TextField(null=True)),
                ("scan_seconds", models.FloatField(default=0)),
                ("scan_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("scanned_at", models.DateTimeField(null=True)),
                ("error", models.TextField(default="")),
            ],
            options={
                "verbose_name": "index",
                "verbose_name_plural": "indexes",
                "default_permissions": ["view"],
                "constraints": [models.UniqueConstraint(fields=("name", "model"), name="agentenkit_index_once")],
            },
        ),
        migrations.CreateModel(
            name="Document",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.TextField()),
                ("number", models.BigIntegerField(null=True)),
                ("title", models.TextField(default="")),
                ("language", models.CharField(max_length=20)),
                ("digest", models.BigIntegerField(null=True)),
                ("files_digest", models.BigIntegerField(null=True)),
                ("error", models.TextField(default="")),
                ("retry", models.BooleanField(default=False, db_default=False)),
                (
                    "index",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="documents",
                        to="agentenkit_knowledge.index",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Passage",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("position", models.IntegerField()),
                ("section", models.TextField(default="")),
                ("page", models.IntegerField(null=True)),
                ("text", models.TextField()),
                ("digest", models.BigIntegerField(db_index=True)),
                ("refused", models.BooleanField(default=False)),
                (
                    "document",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="passages",
                        to="agentenkit_knowledge.document",
                    ),
                ),
                (
                    "index",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="passages",
                        to="agentenkit_knowledge.index",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="VectorSet",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(max_length=200)),
                ("embedder", models.JSONField(default=dict)),
                ("active", models.BooleanField(default=False)),
                ("embedded_to", models.BigIntegerField(default=0)),
                ("error", models.TextField(default="")),
                ("failures", models.IntegerField(default=0)),
                ("retry_at", models.DateTimeField(null=True)),
                (
                    "index",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="vector_sets",
                        to="agentenkit_knowledge.index",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddIndex(
            model_name="document",
            index=models.Index(fields=["index", "number"], name="agentenkit_document_number"),
        ),
        migrations.AddConstraint(
            model_name="document",
            constraint=models.UniqueConstraint(fields=("index", "key"), name="agentenkit_document_once"),
        ),
        migrations.AddIndex(
            model_name="passage",
            index=models.Index(fields=["index", "id"], name="agentenkit_passage_order"),
        ),
        migrations.AddConstraint(
            model_name="vectorset",
            constraint=models.UniqueConstraint(fields=("index", "key"), name="agentenkit_vector_set_once"),
        ),
        migrations.AddConstraint(
            model_name="vectorset",
            constraint=models.UniqueConstraint(
                condition=models.Q(("active", True)), fields=("index",), name="agentenkit_one_active_set"
            ),
        ),
    ]
