from django.conf import settings
from django.db import migrations, models

import agentenkit.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("agentenkit", "0021_source_count"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="trial",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="thread",
            name="recording",
            field=agentenkit.models.fields.OrderedJSONField(null=True),
        ),
        migrations.AddField(
            model_name="thread",
            name="trial",
            field=models.CharField(
                blank=True,
                choices=[("job", "Background trial"), ("chat", "Trial chat")],
                db_default="",
                default="",
                max_length=4,
            ),
        ),
        migrations.AddField(
            model_name="thread",
            name="trial_setup",
            field=models.JSONField(db_default={}, default=dict),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="replay",
            field=models.CharField(
                blank=True,
                choices=[
                    ("recorded", "Answered from the recording"),
                    ("unrecorded", "Not recorded"),
                    ("live", "Ran live"),
                ],
                db_default="",
                default="",
                max_length=10,
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(condition=models.Q(("trial", True)), fields=["id"], name="agentenkit_run_trial"),
        ),
    ]
