from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("agentenkit_evals", "0004_result_fingerprint")]

    operations = [
        migrations.AddField(
            model_name="evaluation",
            name="started_by_code",
            field=models.BooleanField(db_default=False, default=False),
        ),
    ]
