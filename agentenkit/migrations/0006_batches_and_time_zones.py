from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agentenkit", "0005_rename_approval_timeout"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="batch",
            field=models.CharField(blank=True, db_default="", default="", max_length=100, verbose_name="batch"),
        ),
        migrations.AddField(
            model_name="run",
            name="time_zone",
            field=models.CharField(blank=True, db_default="", default="", max_length=64),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("batch", ""), _negated=True),
                fields=["batch", "status"],
                name="agentenkit_run_batch",
            ),
        ),
    ]
