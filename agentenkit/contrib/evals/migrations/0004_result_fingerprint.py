from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("agentenkit_evals", "0003_versions")]

    operations = [
        migrations.AddField(
            model_name="result",
            name="fingerprint",
            field=models.CharField(blank=True, db_default="", default="", max_length=16),
        ),
    ]
