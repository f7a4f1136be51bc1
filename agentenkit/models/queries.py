"""The reads that every chat makes, compiled once: that gains about 4 ms to the first word. All others use the ORM."""

from typing import Any

from django.contrib.auth import get_user_model
from django.db.models import BigIntegerField, CharField, Func, IntegerField, UUIDField

from agentenkit.db.compiled_querysets import CompiledQuerySet, Parameter
from agentenkit.models import Event, Message, Pause, Run, Thread, ToolCall
from agentenkit.models.thread import LARGE_FIELDS
from agentenkit.models.tool_call import OPEN

# Typed as Any, since the ORM's stubs expect values.
PK: Any = Parameter("pk", UUIDField())
THREAD: Any = Parameter("thread", UUIDField())
NAME: Any = Parameter("name", CharField())
AFTER: Any = Parameter("after", BigIntegerField())
BETWEEN = {"thread": THREAD, "seq__gt": AFTER, "seq__lte": Parameter("until", BigIntegerField())}
COUNT = Func("pk", function="COUNT", output_field=IntegerField())
QUEUED, RUNNING = Run.Status.QUEUED, Run.Status.RUNNING
# Without queued messages, which wait for their own thread and not for a worker.
FROM_PEOPLE = {"background": False, "root": None, "scheduled__isnull": True}

thread = CompiledQuerySet(lambda: Thread.objects.filter(pk=PK).defer(*LARGE_FIELDS))
thread_with_run = CompiledQuerySet(lambda: Thread.objects.filter(pk=PK).select_related("run").defer(*LARGE_FIELDS))
user = CompiledQuerySet(
    lambda: get_user_model()._base_manager.filter(pk=Parameter("pk", Run._meta.get_field("user").target_field))
)
pauses = CompiledQuerySet(lambda: Pause.objects.values_list("kind", "name"))

# For a send. The limits themselves keep these counts small.
queued_count = CompiledQuerySet(lambda: Run.objects.filter(status=QUEUED, **FROM_PEOPLE).values_list(COUNT))
active_count = CompiledQuerySet(
    lambda: Run.objects.filter(account=NAME, status__in=[QUEUED, RUNNING], **FROM_PEOPLE).values_list(COUNT)
)

# For a worker.
queued_run = CompiledQuerySet(
    lambda: (
        Run.objects.filter(pk=PK, status=QUEUED, scheduled__isnull=True)
        .select_related("thread", "user")
        .defer(*(f"thread__{name}" for name in LARGE_FIELDS))
    )
)
history = CompiledQuerySet(
    lambda: Message.objects.filter(thread=THREAD, superseded=False, parent_call=None, seq__gt=AFTER).order_by("seq")
)
run_has_ended = CompiledQuerySet(lambda: Run.objects.filter(pk=PK, ended_at__isnull=False).values_list("pk"))
recording = CompiledQuerySet(lambda: Thread.objects.filter(pk=PK).values_list("recording"))
hold_keys = CompiledQuerySet(lambda: Run.objects.exclude(hold_keys="").values_list("hold_keys").distinct())
runs_of_worker = CompiledQuerySet(
    lambda: Run.objects.filter(status=RUNNING, worker=NAME, stop_requested=False).values_list("pk", "epoch")
)

# For a follower.
events_between = CompiledQuerySet(lambda: Event.objects.filter(**BETWEEN).order_by("seq"))
messages_between = CompiledQuerySet(lambda: Message.objects.filter(**BETWEEN))
calls_between = CompiledQuerySet(
    lambda: (
        ToolCall.objects.filter(pk__in=Event.objects.filter(**BETWEEN).values("call_id"))
        .select_related("message")
        .defer("message__parts", "message__provider", "message__context")
    )
)
open_calls = CompiledQuerySet(
    lambda: ToolCall.objects.filter(thread=THREAD, status__in=OPEN).order_by("created_at", "position")
)
