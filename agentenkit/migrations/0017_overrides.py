from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agentenkit", "0016_previews"),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="overrides",
            field=models.JSONField(db_default={}, default=dict),
        ),
        migrations.AddField(
            model_name="run",
            name="versions",
            field=models.JSONField(db_default={}, default=dict),
        ),
    ]
