from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agentenkit", "0018_locks"),
    ]

    operations = [
        migrations.AlterField(
            model_name="ledgerentry",
            name="run_id",
            field=models.UUIDField(null=True),
        ),
        migrations.AlterField(
            model_name="ledgerentry",
            name="thread_id",
            field=models.UUIDField(db_index=True, null=True),
        ),
        migrations.AlterField(
            model_name="step",
            name="kind",
            field=models.CharField(
                choices=[
                    ("answer", "Model call"),
                    ("route", "Routing"),
                    ("summary", "Summary"),
                    ("title", "Title"),
                    ("embedding", "Embedding"),
                ],
                default="answer",
                max_length=10,
                verbose_name="kind",
            ),
        ),
    ]
