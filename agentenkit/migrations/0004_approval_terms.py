from django.db import migrations, models

import agentenkit.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("agentenkit", "0003_ledger"),
    ]

    operations = [
        migrations.AlterField(model_name="ledgerentry", name="thread_id", field=models.UUIDField(db_index=True)),
        migrations.AddField(
            model_name="run",
            name="had_access",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="defaults",
            field=agentenkit.models.fields.OrderedJSONField(null=True, verbose_name="defaults"),
        ),
    ]
