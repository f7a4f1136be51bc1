import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agentenkit", "0007_batch_admin"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Outage",
            fields=[
                ("key", models.CharField(max_length=16, primary_key=True, serialize=False)),
                ("code", models.CharField(max_length=20)),
                ("failures", models.PositiveBigIntegerField(default=0)),
                ("calls_left", models.PositiveIntegerField(default=0)),
                ("until", models.DateTimeField()),
                ("delay", models.FloatField()),
                ("since", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "default_permissions": ["view"],
            },
        ),
        migrations.AddField(
            model_name="run",
            name="failing_since",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="failures",
            field=models.PositiveIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="run",
            name="hold",
            field=models.CharField(
                blank=True,
                choices=[
                    ("paused", "Waiting to be resumed"),
                    ("budget", "Waiting for the budget"),
                    ("rate_limit", "Waiting for the model's rate limit"),
                    ("outage", "Waiting for the model to be available"),
                ],
                db_default="",
                default="",
                max_length=20,
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="hold_keys",
            field=models.CharField(blank=True, db_default="", default="", max_length=200),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("hold_keys", ""), _negated=True),
                fields=["hold_keys", "failures", "next_wake_at"],
                name="agentenkit_run_held",
            ),
        ),
    ]
