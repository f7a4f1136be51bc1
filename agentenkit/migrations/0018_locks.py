from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agentenkit", "0017_overrides"),
    ]

    operations = [
        migrations.CreateModel(
            name="Lock",
            fields=[
                ("name", models.CharField(max_length=200, primary_key=True, serialize=False)),
                ("holder", models.UUIDField()),
                ("until", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
    ]
