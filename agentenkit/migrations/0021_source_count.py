from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agentenkit", "0020_direct_runs"),
    ]

    operations = [
        migrations.AddField(
            model_name="thread",
            name="source_count",
            field=models.PositiveIntegerField(db_default=0, default=0),
        ),
    ]
