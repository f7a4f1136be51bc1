import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agentenkit", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="DeletedThread",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("thread_id", models.UUIDField()),
                ("user", models.CharField(db_index=True, max_length=255)),
                ("is_owner", models.BooleanField()),
                ("scope", models.CharField(blank=True, max_length=200)),
                ("event_keys", models.JSONField(default=list)),
                ("deleted_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="PendingRemoval",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("store", models.CharField(max_length=255)),
                ("memory_id", models.UUIDField(db_index=True)),
                ("user", models.CharField(max_length=255)),
                ("scope", models.CharField(blank=True, max_length=200)),
                ("tried_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="memory",
            name="store",
            field=models.CharField(blank=True, db_default="", default="", max_length=255),
        ),
        migrations.AddField(
            model_name="sentevent",
            name="run_id",
            field=models.UUIDField(null=True),
        ),
        migrations.AddField(
            model_name="sentevent",
            name="scope",
            field=models.TextField(null=True),
        ),
        migrations.AddField(
            model_name="sentevent",
            name="thread_id",
            field=models.UUIDField(db_index=True, null=True),
        ),
    ]
