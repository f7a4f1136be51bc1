"""Calls `Agent.deliver` for a thread's entries, one at a time and in order, with no lock held."""

import logging
import uuid
from collections.abc import Collection
from dataclasses import replace

from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.utils.translation import gettext as _

from agentenkit import access, db
from agentenkit.context.run_context import Context
from agentenkit.db.clock import database_time
from agentenkit.db.routers import on_primary
from agentenkit.engine.execution import running, single_threaded
from agentenkit.engine.history import marked_text
from agentenkit.feed.entries import Entry, entries_of, entry_of
from agentenkit.llm import backoff
from agentenkit.models import Delivery, Message, Run, Thread, ToolCall

logger = logging.getLogger(__name__)

# Seconds after which a call that has not returned counts as failed.
TIMEOUT = 60
MAX_BACKOFF_SECONDS = 300


def due() -> QuerySet[Delivery]:
    """The first of each thread, unless an attempt is under way or it waits to be tried again."""
    earlier = Delivery.objects.filter(thread=OuterRef("thread"), seq__lt=OuterRef("seq"))
    return Delivery.objects.filter(~Exists(earlier), due_at__lte=database_time())


def claim(thread_id: uuid.UUID, seconds: float) -> Delivery | None:
    """Take the lease of the thread's next delivery. Of two workers that try, one gets it."""
    if (delivery := due().filter(thread=thread_id).first()) is None:
        return None
    if not _held(delivery).update(attempts=F("attempts") + 1, due_at=database_time(seconds)):
        return None
    delivery.attempts += 1
    return delivery


def renew(deliveries: Collection[Delivery], seconds: float) -> None:
    for delivery in deliveries:
        _held(delivery).update(due_at=database_time(seconds))


def postpone(delivery: Delivery) -> None:
    """After a failed attempt. It is never given up, since that would lose it."""
    seconds = min(backoff(min(delivery.attempts, 30)), MAX_BACKOFF_SECONDS)
    _held(delivery).update(due_at=database_time(seconds))


def _held(delivery: Delivery) -> QuerySet[Delivery]:
    return Delivery.objects.filter(pk=delivery.pk, attempts=delivery.attempts)


def deliver_now(thread_id: uuid.UUID) -> None:
    """On the caller's thread, for `Agent.run()` and tests. What fails is left to a worker."""
    while delivery := claim(thread_id, TIMEOUT):
        if not attempt(delivery):
            postpone(delivery)
            return


@on_primary()
def attempt(delivery: Delivery) -> bool:
    """Return whether it was delivered."""
    try:
        if thread := Thread.objects.select_related("run").filter(pk=delivery.thread_id).first():
            _call_hook(thread, delivery)
    except (Exception, SystemExit):
        logger.exception("An entry of the thread %s was not delivered, and will be tried again.", delivery.thread_id)
        return False
    db.retry_on_db_error(Delivery.objects.filter(pk=delivery.pk).delete)
    return True


def _call_hook(thread: Thread, delivery: Delivery) -> None:
    # Read for each attempt, so that what a moderator has removed since is not sent.
    call = ToolCall.objects.filter(pk=delivery.call_id).first() if delivery.call_id else None
    message = call.message if call else Message.objects.get(pk=str(delivery.message_id))
    run = (message.run and (message.run.root or message.run)) or thread.run or Run(thread=thread, agent=thread.agent)
    if not _may_read(thread, run):
        logger.info("An entry of the thread %s is not delivered, since its user may no longer read it.", thread.pk)
        return
    agent, ctx = thread.definition(), Context.after(run, thread)
    ctx.user, ctx.idempotency_key = thread.user or ctx.user, str(delivery.pk)
    with running(run):
        entry = _card(call, message) if call else _text(message)
        if not (entry.text.strip() or entry.files):
            return
        if not single_threaded():
            db.close_connections()
        with agent.around_step(ctx), db.TransactionGuard():
            agent.deliver(ctx, entry)
    for name, value, durable in ctx.emitted:
        thread.emit(name, value, durable=durable)


def _may_read(thread: Thread, run: Run) -> bool:
    if thread.user is None:
        return True
    # A policy may never have let the user see the thread of a job.
    is_job = run.background and not thread.key
    return bool(thread.user.is_active if is_job else access.find_thread(thread.user, thread.pk))


def _text(message: Message) -> Entry:
    """An answer also has the files that tools have returned since the answer before it."""
    if message.role == Message.Role.ASSISTANT and not message.redacted:
        earlier = Message.objects.filter(thread=message.thread_id, seq__lt=message.seq, superseded=False)
        answers = earlier.filter(role=Message.Role.ASSISTANT, parent_call=None).exclude(ending=Message.Ending.STOPPED)
        delivered = answers.filter(Q(text__regex=r"\S") | Q(parts=[]))
        since = delivered.order_by("seq").values_list("seq", flat=True).last() or 0
        calls = ToolCall.objects.filter(message__in=earlier.filter(seq__gte=since)).order_by("seq")
        message.content = [*message.content, *(file for call in calls for file in entry_of(call, message).files)]
    empty = Entry(str(message.pk), "text", message.role, "", message.agent, str(message.run_id), message=message)
    entry = next((entry for entry in entries_of(message) if entry.kind == "text"), empty)
    is_cut_off = message.ending == Message.Ending.TRUNCATED and not message.redacted
    return replace(entry, text=marked_text(message)) if is_cut_off else entry


def _card(call: ToolCall, message: Message) -> Entry:
    if message.redacted:
        return replace(entry_of(call, message), text=_text(message).text)
    question = call.wait.get("question") if call.reason == ToolCall.Reason.QUESTION else ""
    return replace(entry_of(call, message), text=question or _("“%s” needs an approval.") % call.label)
