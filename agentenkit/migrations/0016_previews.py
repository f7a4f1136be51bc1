from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agentenkit", "0015_tool_files_and_final_results"),
    ]

    operations = [
        migrations.AddField(
            model_name="toolcall",
            name="preview",
            field=models.JSONField(default=None, null=True, verbose_name="preview"),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="preview_changed",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="preview_digest",
            field=models.CharField(blank=True, db_default="", default="", max_length=64),
        ),
    ]
