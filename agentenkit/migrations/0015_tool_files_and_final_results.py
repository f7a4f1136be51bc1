from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agentenkit", "0014_hand_overs"),
    ]

    operations = [
        migrations.AddField(
            model_name="toolcall",
            name="files",
            field=models.JSONField(db_default=[], default=list),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="final",
            field=models.BooleanField(db_default=False, default=False),
        ),
    ]
