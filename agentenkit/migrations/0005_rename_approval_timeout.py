from django.db import migrations, models


class Migration(migrations.Migration):
    """The column keeps its name, so this runs no SQL."""

    dependencies = [("agentenkit", "0004_approval_terms")]

    operations = [
        migrations.AlterField("toolcall", "patience", models.DurationField(db_column="patience")),
        migrations.RenameField("toolcall", "patience", "approval_timeout"),
    ]
