from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("shop", "0003_question_call"),
    ]

    operations = [
        migrations.CreateModel(
            name="Article",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("slug", models.SlugField(unique=True, verbose_name="slug")),
                ("title", models.CharField(max_length=200, verbose_name="title")),
                ("text", models.TextField(help_text="In Markdown.", verbose_name="text")),
                ("staff_only", models.BooleanField(default=False, verbose_name="staff only")),
            ],
            options={
                "ordering": ["title"],
            },
        ),
    ]
