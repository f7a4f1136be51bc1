from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [
        ("agentenkit", "0006_batches_and_time_zones"),
    ]

    operations = [
        migrations.CreateModel(
            name="Batch",
            fields=[],
            options={
                "verbose_name": "batch",
                "verbose_name_plural": "batches",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("agentenkit.run",),
        ),
    ]
