from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("agentenkit", "0011_queued_messages_and_deliveries")]

    operations = [
        migrations.AddField(model_name="message", name="context", field=models.JSONField(db_default={}, default=dict)),
    ]
