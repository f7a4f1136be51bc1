from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("shop", "0002_address_and_questions")]

    operations = [
        migrations.AddField(model_name="question", name="call", field=models.UUIDField(editable=False, null=True)),
    ]
