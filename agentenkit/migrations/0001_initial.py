import uuid

import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import agentenkit.models.fields
import agentenkit.models.message
import agentenkit.models.search


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="AuditRecord",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("action", models.CharField(max_length=30, verbose_name="action")),
                ("actor", models.CharField(blank=True, db_index=True, max_length=255, verbose_name="actor")),
                ("requester", models.CharField(blank=True, db_index=True, max_length=255, verbose_name="requester")),
                ("target", models.CharField(blank=True, max_length=200, verbose_name="target")),
                ("thread_id", models.UUIDField(db_index=True, null=True, verbose_name="thread")),
                ("run_id", models.UUIDField(null=True, verbose_name="run")),
                ("call_id", models.UUIDField(null=True, verbose_name="tool call")),
                ("content", models.JSONField(default=dict, verbose_name="content")),
                (
                    "created_at",
                    models.DateTimeField(db_index=True, default=django.utils.timezone.now, verbose_name="time"),
                ),
            ],
            options={
                "verbose_name": "audit record",
                "verbose_name_plural": "audit records",
                "default_permissions": ["view"],
            },
        ),
        migrations.CreateModel(
            name="Counter",
            fields=[
                ("key", models.CharField(max_length=80, primary_key=True, serialize=False)),
                ("used", models.BigIntegerField()),
                ("expires", models.BigIntegerField(db_index=True)),
            ],
            options={
                "default_permissions": ["view"],
            },
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                ("name", models.CharField(max_length=200, primary_key=True, serialize=False, verbose_name="name")),
                ("threads", models.PositiveIntegerField(verbose_name="threads")),
                ("busy", models.PositiveIntegerField(verbose_name="busy")),
                ("queues", models.JSONField(default=list)),
                ("started_at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="started")),
                ("seen_at", models.DateTimeField()),
            ],
            options={
                "default_permissions": ["view"],
            },
        ),
        migrations.CreateModel(
            name="Pause",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                (
                    "kind",
                    models.CharField(
                        choices=[("agent", "Agent"), ("tool", "Tool")], max_length=10, verbose_name="kind"
                    ),
                ),
                ("name", models.CharField(max_length=100, verbose_name="name")),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="since")),
            ],
            options={
                "default_permissions": ["view"],
                "constraints": [models.UniqueConstraint(fields=("kind", "name"), name="agentenkit_pause_once")],
            },
        ),
        migrations.CreateModel(
            name="Catalogue",
            fields=[],
            options={
                "verbose_name": "agents and tools",
                "verbose_name_plural": "agents and tools",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("agentenkit.pause",),
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("account", models.CharField(blank=True, max_length=260)),
                ("agent", models.CharField(max_length=100, verbose_name="agent")),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("QUEUED", "Queued"),
                            ("RUNNING", "Running"),
                            ("WAITING_FOR_INPUT", "Waiting"),
                            ("COMPLETED", "Completed"),
                            ("CANCELLED", "Stopped"),
                            ("FAILED", "Failed"),
                        ],
                        default="QUEUED",
                        max_length=20,
                        verbose_name="state",
                    ),
                ),
                ("depth", models.PositiveSmallIntegerField(default=0)),
                ("seq", models.PositiveBigIntegerField(default=0)),
                ("turn_seq", models.PositiveBigIntegerField(default=0)),
                ("next_wake_at", models.DateTimeField(null=True)),
                ("epoch", models.PositiveIntegerField(default=0)),
                ("worker", models.CharField(blank=True, max_length=200, verbose_name="worker")),
                ("crashes", models.PositiveSmallIntegerField(default=0)),
                ("stop_requested", models.BooleanField(default=False)),
                ("background", models.BooleanField(default=False, verbose_name="background")),
                ("queue", models.CharField(blank=True, max_length=100)),
                ("scheduled", models.JSONField(null=True)),
                ("idempotency_key", models.CharField(blank=True, max_length=64)),
                ("max_steps", models.PositiveIntegerField(default=25)),
                ("model", models.CharField(blank=True, max_length=100)),
                ("provider_options", models.JSONField(default=dict)),
                ("language", models.CharField(blank=True, max_length=20)),
                ("traceparent", models.CharField(blank=True, max_length=55)),
                ("extra", models.JSONField(default=dict)),
                ("state", models.JSONField(default=dict)),
                ("text", models.TextField(blank=True, verbose_name="answer")),
                ("error", models.TextField(blank=True, verbose_name="error")),
                ("error_code", models.CharField(blank=True, max_length=100, verbose_name="error code")),
                ("error_detail", models.TextField(blank=True, verbose_name="error detail")),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="created")),
                ("started_at", models.DateTimeField(null=True, verbose_name="started")),
                ("ended_at", models.DateTimeField(null=True, verbose_name="ended")),
                (
                    "root",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="descendants",
                        to="agentenkit.run",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="agent_runs",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="user",
                    ),
                ),
            ],
            options={
                "verbose_name": "run",
                "verbose_name_plural": "runs",
            },
        ),
        migrations.CreateModel(
            name="SentEvent",
            fields=[
                ("key", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=200)),
                ("data", models.JSONField(null=True)),
                ("delivered", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "default_permissions": ["view"],
                "indexes": [
                    models.Index(
                        condition=models.Q(("delivered", False)), fields=["created_at"], name="agentenkit_undelivered"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Step",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("seq", models.PositiveBigIntegerField(default=0)),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("answer", "Model call"),
                            ("route", "Routing"),
                            ("summary", "Summary"),
                            ("title", "Title"),
                        ],
                        default="answer",
                        max_length=10,
                        verbose_name="kind",
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("running", "Running"),
                            ("done", "Done"),
                            ("failed", "Failed"),
                            ("stopped", "Stopped"),
                            ("abandoned", "Abandoned"),
                        ],
                        default="running",
                        max_length=10,
                        verbose_name="state",
                    ),
                ),
                ("agent", models.CharField(max_length=100, verbose_name="agent")),
                ("model", models.CharField(blank=True, max_length=200, verbose_name="model")),
                ("attempt", models.PositiveSmallIntegerField(default=1, verbose_name="attempt")),
                ("request", models.JSONField(default=dict)),
                ("decision", models.CharField(blank=True, max_length=100, verbose_name="decision")),
                ("error", models.TextField(blank=True, verbose_name="error")),
                ("draft_reasoning", models.TextField(blank=True)),
                ("draft_text", models.TextField(blank=True)),
                ("input_tokens", models.PositiveIntegerField(default=0, verbose_name="input tokens")),
                ("cached_tokens", models.PositiveIntegerField(default=0, verbose_name="cached tokens")),
                ("output_tokens", models.PositiveIntegerField(default=0, verbose_name="output tokens")),
                ("reasoning_tokens", models.PositiveIntegerField(default=0, verbose_name="reasoning tokens")),
                ("cost_micros", models.PositiveBigIntegerField(null=True)),
                ("estimated", models.BooleanField(default=False, verbose_name="estimated")),
                ("reservation", models.JSONField(default=dict)),
                ("output_price", models.FloatField(default=0)),
                ("started_at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="started")),
                ("ended_at", models.DateTimeField(null=True, verbose_name="ended")),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="steps",
                        to="agentenkit.run",
                        verbose_name="run",
                    ),
                ),
            ],
            options={
                "verbose_name": "step",
                "verbose_name_plural": "steps",
                "default_permissions": ["view"],
            },
        ),
        migrations.CreateModel(
            name="UsageReport",
            fields=[],
            options={
                "verbose_name": "usage",
                "verbose_name_plural": "usage",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("agentenkit.step",),
        ),
        migrations.CreateModel(
            name="Thread",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("visitor", models.CharField(blank=True, max_length=64, verbose_name="visitor")),
                ("scope", models.CharField(blank=True, max_length=200, verbose_name="scope")),
                ("subject", models.CharField(blank=True, max_length=255, verbose_name="subject")),
                ("agent", models.CharField(max_length=100, verbose_name="agent")),
                ("title", models.CharField(blank=True, max_length=200, verbose_name="title")),
                ("state", models.JSONField(blank=True, default=dict, verbose_name="state")),
                ("locked", models.BooleanField(default=False, verbose_name="locked")),
                ("seq", models.PositiveBigIntegerField(default=0)),
                ("live", models.JSONField(default=dict)),
                ("page", agentenkit.models.fields.OrderedJSONField(default=dict)),
                ("summary", models.TextField(blank=True)),
                ("summary_seq", models.PositiveBigIntegerField(default=0)),
                ("input_tokens", models.PositiveBigIntegerField(default=0, verbose_name="input tokens")),
                ("cached_tokens", models.PositiveBigIntegerField(default=0, verbose_name="cached tokens")),
                ("output_tokens", models.PositiveBigIntegerField(default=0, verbose_name="output tokens")),
                ("cost_micros", models.PositiveBigIntegerField(default=0)),
                ("unpriced", models.BooleanField(default=False, verbose_name="unpriced")),
                ("context_tokens", models.PositiveIntegerField(default=0)),
                ("context_limit", models.PositiveIntegerField(default=0)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="created")),
                ("updated_at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="updated")),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="agentenkit.run",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        blank=True,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="agent_threads",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="user",
                    ),
                ),
            ],
            options={
                "verbose_name": "thread",
                "verbose_name_plural": "threads",
                "permissions": [
                    ("read_transcript", "Can read transcripts"),
                    ("moderate_thread", "Can moderate threads"),
                ],
            },
        ),
        migrations.AddField(
            model_name="run",
            name="thread",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="runs",
                to="agentenkit.thread",
                verbose_name="thread",
            ),
        ),
        migrations.CreateModel(
            name="Message",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("seq", models.PositiveBigIntegerField(default=0)),
                (
                    "role",
                    models.CharField(
                        choices=[
                            ("user", "User"),
                            ("assistant", "Assistant"),
                            ("operator", "Operator"),
                            ("system", "Note"),
                        ],
                        max_length=10,
                        verbose_name="role",
                    ),
                ),
                ("agent", models.CharField(blank=True, max_length=100, verbose_name="agent")),
                ("client_key", models.CharField(blank=True, max_length=420)),
                ("format", models.PositiveSmallIntegerField(default=1)),
                ("parts", models.JSONField(default=list)),
                ("text", models.TextField(blank=True, verbose_name="text")),
                ("provider", models.JSONField(default=dict)),
                (
                    "ending",
                    models.CharField(
                        blank=True,
                        choices=[("", "Whole"), ("stopped", "Stopped"), ("truncated", "Cut off at the token limit")],
                        max_length=10,
                    ),
                ),
                ("superseded", models.BooleanField(default=False, verbose_name="superseded")),
                ("redacted", models.BooleanField(default=False, verbose_name="redacted")),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="created")),
                (
                    "sender",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="messages",
                        to="agentenkit.run",
                    ),
                ),
                (
                    "thread",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="messages",
                        to="agentenkit.thread",
                    ),
                ),
            ],
            options={
                "verbose_name": "message",
                "verbose_name_plural": "messages",
                "default_permissions": ["view"],
            },
        ),
        migrations.CreateModel(
            name="Memory",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("scope", models.CharField(blank=True, max_length=200, verbose_name="scope")),
                ("text", models.TextField(verbose_name="text")),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="created")),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="agent_memories",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="memories",
                        to="agentenkit.run",
                    ),
                ),
                (
                    "thread",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="memories",
                        to="agentenkit.thread",
                    ),
                ),
            ],
            options={
                "verbose_name": "memory",
                "verbose_name_plural": "memories",
                "default_permissions": ["view"],
            },
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "thread_id", "seq", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("seq", models.PositiveBigIntegerField()),
                ("type", models.CharField(max_length=20)),
                ("run_id", models.UUIDField(null=True)),
                ("message_id", models.UUIDField(null=True)),
                ("call_id", models.UUIDField(null=True)),
                ("data", models.JSONField(default=dict)),
                ("stamp", models.BigIntegerField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "thread",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="events",
                        to="agentenkit.thread",
                    ),
                ),
            ],
            options={
                "default_permissions": ["view"],
            },
        ),
        migrations.CreateModel(
            name="Attachment",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("file", models.FileField(max_length=200, upload_to=agentenkit.models.message.attachment_path)),
                ("name", models.CharField(max_length=255)),
                ("media_type", models.CharField(max_length=100)),
                ("size", models.PositiveIntegerField()),
                (
                    "thread",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="attachments", to="agentenkit.thread"
                    ),
                ),
            ],
            options={
                "default_permissions": ["view"],
            },
        ),
        migrations.CreateModel(
            name="ToolCall",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("position", models.PositiveSmallIntegerField(default=0)),
                ("seq", models.PositiveBigIntegerField(default=0)),
                ("agent", models.CharField(max_length=100, verbose_name="agent")),
                ("name", models.CharField(max_length=100, verbose_name="tool")),
                ("source", models.CharField(blank=True, max_length=20)),
                ("guarantee", models.CharField(default="plain", max_length=10)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("ready", "Ready"),
                            ("running", "Running"),
                            ("waiting", "Waiting"),
                            ("done", "Done"),
                            ("failed", "Failed"),
                            ("denied", "Rejected"),
                            ("expired", "Expired"),
                            ("cancelled", "Cancelled"),
                            ("unknown", "Outcome unknown"),
                        ],
                        default="ready",
                        max_length=10,
                        verbose_name="state",
                    ),
                ),
                ("attempt", models.PositiveSmallIntegerField(default=0, verbose_name="attempt")),
                (
                    "proposed_arguments",
                    agentenkit.models.fields.OrderedJSONField(default=dict, verbose_name="proposed arguments"),
                ),
                (
                    "edited_arguments",
                    agentenkit.models.fields.OrderedJSONField(null=True, verbose_name="edited arguments"),
                ),
                (
                    "reason",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("approval", "Approval"),
                            ("question", "Question"),
                            ("interrupted", "Interrupted"),
                            ("event", "Event"),
                            ("browser", "Browser"),
                            ("subagent", "Subagent"),
                        ],
                        max_length=12,
                        verbose_name="waits for",
                    ),
                ),
                ("wait", agentenkit.models.fields.OrderedJSONField(default=dict)),
                ("event_key", models.CharField(blank=True, max_length=64)),
                ("permission", models.CharField(blank=True, max_length=200, verbose_name="permission")),
                ("patience", models.DurationField()),
                ("expires_at", models.DateTimeField(null=True, verbose_name="expires")),
                ("progress", models.CharField(blank=True, max_length=500)),
                ("result", agentenkit.models.fields.OrderedJSONField(null=True, verbose_name="result")),
                ("private", models.BooleanField(default=False)),
                ("display", agentenkit.models.fields.OrderedJSONField(null=True)),
                ("sources", agentenkit.models.fields.OrderedJSONField(default=list)),
                ("error_detail", models.TextField(blank=True, verbose_name="error detail")),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="created")),
                ("started_at", models.DateTimeField(null=True, verbose_name="started")),
                ("ended_at", models.DateTimeField(null=True, verbose_name="ended")),
                (
                    "decided_by",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="decided by",
                    ),
                ),
                (
                    "message",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="calls",
                        to="agentenkit.message",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="calls",
                        to="agentenkit.run",
                        verbose_name="run",
                    ),
                ),
                (
                    "thread",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="calls",
                        to="agentenkit.thread",
                        verbose_name="thread",
                    ),
                ),
            ],
            options={
                "verbose_name": "tool call",
                "verbose_name_plural": "tool calls",
                "default_permissions": ["view"],
            },
        ),
        migrations.AddField(
            model_name="run",
            name="parent_call",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="agentenkit.toolcall",
            ),
        ),
        migrations.AddField(
            model_name="message",
            name="parent_call",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="agentenkit.toolcall",
            ),
        ),
        migrations.CreateModel(
            name="Overview",
            fields=[],
            options={
                "verbose_name": "overview",
                "verbose_name_plural": "overview",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("agentenkit.worker",),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(fields=["started_at"], name="agentenkit_step_started"),
        ),
        migrations.AddIndex(
            model_name="thread",
            index=models.Index(fields=["user", "-updated_at"], name="agentenkit_thread_user"),
        ),
        migrations.AddIndex(
            model_name="thread",
            index=models.Index(
                condition=models.Q(("visitor", ""), _negated=True), fields=["visitor"], name="agentenkit_thread_visitor"
            ),
        ),
        migrations.AddIndex(
            model_name="thread",
            index=models.Index(
                condition=models.Q(("subject", ""), _negated=True), fields=["subject"], name="agentenkit_thread_subject"
            ),
        ),
        migrations.AddIndex(
            model_name="thread",
            index=models.Index(fields=["-updated_at"], name="agentenkit_thread_updated"),
        ),
        migrations.AddIndex(
            model_name="memory",
            index=agentenkit.models.search.WordIndex(fields=["text"], name="agentenkit_memory_words"),
        ),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(fields=["thread", "status"], name="agentenkit_call_thread"),
        ),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(
                condition=models.Q(("status", "waiting")), fields=["created_at"], name="agentenkit_call_waiting"
            ),
        ),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(
                condition=models.Q(("event_key", ""), _negated=True), fields=["event_key"], name="agentenkit_call_event"
            ),
        ),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(fields=["-created_at"], name="agentenkit_call_created"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["thread", "seq"], name="agentenkit_run_thread"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["status", "next_wake_at"], name="agentenkit_run_due"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("background", False), ("status", "QUEUED")),
                fields=["next_wake_at"],
                name="agentenkit_run_queue",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["account", "status"], name="agentenkit_run_account"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["-created_at"], name="agentenkit_run_created"),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                condition=models.Q(
                    ("root", None),
                    ("scheduled__isnull", True),
                    ("status__in", ["QUEUED", "RUNNING", "WAITING_FOR_INPUT"]),
                ),
                fields=("thread",),
                name="agentenkit_one_active_run",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                condition=models.Q(("idempotency_key", ""), _negated=True),
                fields=("idempotency_key",),
                name="agentenkit_run_once",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("ended_at__isnull", False),
                    ("status__in", ["QUEUED", "RUNNING", "WAITING_FOR_INPUT"]),
                    _connector="OR",
                ),
                name="agentenkit_run_end_is_dated",
            ),
        ),
        migrations.AddIndex(
            model_name="message",
            index=agentenkit.models.search.WordIndex(fields=["text"], name="agentenkit_message_words"),
        ),
        migrations.AddConstraint(
            model_name="message",
            constraint=models.UniqueConstraint(fields=("thread", "seq"), name="agentenkit_message_order"),
        ),
        migrations.AddConstraint(
            model_name="message",
            constraint=models.UniqueConstraint(
                condition=models.Q(("client_key", ""), _negated=True),
                fields=("client_key",),
                name="agentenkit_message_once",
            ),
        ),
    ]
