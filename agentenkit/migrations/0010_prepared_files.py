from django.db import migrations, models

import agentenkit.models.message


class Migration(migrations.Migration):
    dependencies = [
        ("agentenkit", "0009_fair_shares"),
    ]

    operations = [
        migrations.AddField(
            model_name="attachment",
            name="prepared",
            field=models.FileField(
                blank=True,
                db_default="",
                default="",
                max_length=200,
                upload_to=agentenkit.models.message.attachment_path,
            ),
        ),
        migrations.AddField(
            model_name="attachment",
            name="problem",
            field=models.CharField(blank=True, db_default="", default="", max_length=20),
        ),
    ]
