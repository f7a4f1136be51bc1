import uuid

import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agentenkit", "0022_trials"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Feedback",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("rater", models.CharField(blank=True, max_length=260)),
                (
                    "rating",
                    models.CharField(
                        choices=[("up", "Good answer"), ("down", "Bad answer")], max_length=4, verbose_name="rating"
                    ),
                ),
                ("comment", models.TextField(blank=True, verbose_name="comment")),
                (
                    "updated_at",
                    models.DateTimeField(db_index=True, default=django.utils.timezone.now, verbose_name="updated"),
                ),
            ],
            options={
                "verbose_name": "feedback",
                "verbose_name_plural": "feedback",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Score",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=100)),
                ("value", models.FloatField()),
                ("comment", models.TextField(blank=True, verbose_name="comment")),
            ],
            options={
                "verbose_name": "score",
                "verbose_name_plural": "scores",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="ReviewQueue",
            fields=[],
            options={
                "verbose_name": "to review",
                "verbose_name_plural": "to review",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("agentenkit.thread",),
        ),
        migrations.AddField(
            model_name="message",
            name="rated",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="thread",
            name="flagged_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="thread",
            name="flagged_run_id",
            field=models.UUIDField(null=True),
        ),
        migrations.AddField(
            model_name="thread",
            name="flags",
            field=models.PositiveSmallIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="thread",
            name="reviewed_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AlterField(
            model_name="ledgerentry",
            name="kind",
            field=models.CharField(
                choices=[("run", "Run"), ("model_call", "Model Call"), ("rating", "Rating")], max_length=10
            ),
        ),
        migrations.AddIndex(
            model_name="thread",
            index=models.Index(
                condition=models.Q(("flagged_at__isnull", False)),
                fields=["-flagged_at"],
                name="agentenkit_thread_flagged",
            ),
        ),
        migrations.AddField(
            model_name="feedback",
            name="message",
            field=models.ForeignKey(
                db_constraint=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="feedback",
                to="agentenkit.message",
            ),
        ),
        migrations.AddField(
            model_name="feedback",
            name="run",
            field=models.ForeignKey(
                db_constraint=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="feedback",
                to="agentenkit.run",
            ),
        ),
        migrations.AddField(
            model_name="feedback",
            name="thread",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="feedback", to="agentenkit.thread"
            ),
        ),
        migrations.AddField(
            model_name="score",
            name="run",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="scores",
                to="agentenkit.run",
            ),
        ),
        migrations.AddField(
            model_name="score",
            name="thread",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="scores", to="agentenkit.thread"
            ),
        ),
        migrations.AddConstraint(
            model_name="feedback",
            constraint=models.UniqueConstraint(
                condition=models.Q(("rater", ""), _negated=True),
                fields=("rater", "message"),
                name="agentenkit_rated_once",
            ),
        ),
        migrations.AddConstraint(
            model_name="score",
            constraint=models.UniqueConstraint(fields=("run", "name"), name="agentenkit_scored_once"),
        ),
    ]
