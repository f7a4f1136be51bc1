from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agentenkit", "0008_holds"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="scope",
            field=models.CharField(blank=True, db_default="", default="", max_length=200),
        ),
        migrations.AddField(
            model_name="worker",
            name="stuck",
            field=models.CharField(
                blank=True,
                choices=[
                    ("connections", "All of its database connections are held, as by hooks that hang"),
                    ("tools", "Too many tools are still running after their timeout"),
                ],
                db_default="",
                default="",
                max_length=20,
                verbose_name="stuck",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("scheduled__isnull", True), ("status", "QUEUED")),
                fields=["background", "scope", "account", "next_wake_at"],
                name="agentenkit_run_turn",
            ),
        ),
    ]
