from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("agentenkit", "0012_message_context")]

    operations = [
        migrations.AddField(
            model_name="toolcall",
            name="recorded_label",
            field=models.CharField(blank=True, db_default="", default="", max_length=100),
        ),
    ]
