import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agentenkit", "0013_tool_labels"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="HandOverQueue",
            fields=[],
            options={
                "verbose_name": "needs a person",
                "verbose_name_plural": "needs a person",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("agentenkit.thread",),
        ),
        migrations.AddField(
            model_name="thread",
            name="hand_back_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="thread",
            name="hand_over_reason",
            field=models.TextField(blank=True, db_default="", default="", verbose_name="reason for the hand-over"),
        ),
        migrations.AddField(
            model_name="thread",
            name="handed_over_at",
            field=models.DateTimeField(null=True, verbose_name="handed over"),
        ),
        migrations.AddField(
            model_name="thread",
            name="operator",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            model_name="thread",
            name="unanswered",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddIndex(
            model_name="thread",
            index=models.Index(
                condition=models.Q(("handed_over_at__isnull", False)),
                fields=["handed_over_at"],
                name="agentenkit_thread_handed_over",
            ),
        ),
        migrations.AddIndex(
            model_name="thread",
            index=models.Index(
                condition=models.Q(("hand_back_at__isnull", False)),
                fields=["hand_back_at"],
                name="agentenkit_thread_hand_back",
            ),
        ),
        migrations.AddIndex(
            model_name="thread",
            index=models.Index(
                condition=models.Q(("operator__isnull", False)), fields=["operator"], name="agentenkit_thread_operator"
            ),
        ),
    ]
