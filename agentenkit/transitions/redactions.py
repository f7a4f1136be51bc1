"""Takes a message's content out of every row that holds it, or that was made from it."""

import uuid
from collections.abc import Collection

from django.db.models import Q, QuerySet

from agentenkit import parts
from agentenkit.definitions.agents import registry
from agentenkit.definitions.context import User
from agentenkit.models import Attachment, AuditRecord, Event, Memory, Message, Run, SentEvent, Step, ToolCall
from agentenkit.models.content import without_content
from agentenkit.models.run import ACTIVE
from agentenkit.models.tool_call import OPEN
from agentenkit.transitions import endings, sent_events, state_redaction
from agentenkit.transitions.change import Change

# For the model, so it is not translated.
RESULT = {"status": "removed", "message": "A moderator removed this call's arguments and result."}
EVENT_DATA = {"status": "removed", "message": "This event happened, but its data was removed."}


def redact(change: Change, message: Message) -> None:
    # A subagent's task is the argument of the call that started it.
    if message.parent_call and message.role == Message.Role.USER:
        message = message.parent_call.message
    if _has_work_in_hand(message):
        endings.cancel_all(change, scheduled=False)

    messages, calls = _with_subagents(message)
    answers = _blank_answers(change, messages)
    _blank_calls(change, {*calls, *answers})
    _delete_files(change, messages)
    runs = {each.run_id for each in messages if each.run_id}
    _blank_traces(change, message, runs)
    if calls:
        awaited = ToolCall.objects.filter(pk__in=calls).values("event_key")
        blank_events(SentEvent.objects.filter(Q(key__in=awaited) | Q(thread_id=message.thread_id, run_id__in=runs)))
    _blank_thread(change, message)
    for each in messages:
        _blank_message(each)
    change.inbox = True
    change.record(Event.Type.HISTORY_CHANGED)


def erase_turns(change: Change, user: User) -> None:
    """Redact what a user said in someone else's thread, with the answers and what those turns did to the state."""
    thread = change.thread
    requested = Run.objects.filter(thread=thread, user=user)
    while run := requested.filter(status__in=ACTIVE).order_by("depth").first():
        endings.cancel(change, run)
    said = Message.objects.filter(thread=thread, role=Message.Role.USER, sender=user)
    # Someone else may have had an answer to them retried or regenerated.
    seqs = set(requested.values_list("turn_seq", flat=True))
    asked = Message.objects.filter(thread=thread, role=Message.Role.USER, parent_call=None)
    senders = dict(asked.values_list("seq", "sender"))
    sender = None
    for seq in sorted({*senders, *thread.runs.values_list("turn_seq", flat=True)}):
        if (sender := senders.get(seq, sender)) == user.pk:
            seqs.add(seq)
    runs = thread.runs.filter(turn_seq__in=seqs - {0})
    if runs.filter(status__in=ACTIVE).exists():
        endings.cancel_all(change, scheduled=False)

    state_redaction.undo_turns(change, set(runs.filter(root=None).values_list("turn_seq", flat=True)))
    answers = Message.objects.filter(run__in=runs, parent_call=None).exclude(role=Message.Role.USER)
    for message in (said | answers).filter(redacted=False).order_by("seq"):
        redact(change, message)
    blank_events(sent_events.events_of(runs))
    Step.objects.filter(run__in=runs).update(**without_content(Step))
    failures = Event.objects.filter(thread=thread, run_id__in=runs.values("pk"), data__has_key="error")
    for seq, data in failures.values_list("seq", "data"):
        failures.filter(seq=seq).update(data=data | {"error": ""})
    requested.filter(scheduled__isnull=False).delete()
    runs.update(**without_content(Run, keep={"state", "scheduled"}))
    requested.update(user=None, account="")
    said.update(sender=None, client_key="")
    change.record(Event.Type.HISTORY_CHANGED)


def blank_events(events: QuerySet[SentEvent]) -> None:
    """The rows stay, so that each still counts as sent."""
    events.update(**without_content(SentEvent) | {"data": EVENT_DATA})


def _has_work_in_hand(message: Message) -> bool:
    """An open call cannot run without its arguments, and one that runs would store its result later."""
    return ToolCall.objects.filter(message=message, status__in=OPEN).exists()


def _with_subagents(message: Message) -> tuple[list[Message], list[uuid.UUID]]:
    """The message and all under its calls, and the ids of their calls."""
    messages: list[Message] = []
    calls: list[uuid.UUID] = []
    level = [message]
    while level:
        made = list(ToolCall.objects.filter(message__in=level).values_list("pk", flat=True))
        messages, calls = messages + level, calls + made
        level = list(Message.objects.filter(thread=message.thread_id, parent_call__in=made))
    return messages, calls


def _blank_answers(change: Change, messages: list[Message]) -> list[uuid.UUID]:
    """Gives the calls that had one of these answers as their subagent's result."""
    calls: list[uuid.UUID] = []
    for message in messages:
        if message.role == Message.Role.ASSISTANT and message.run:
            # A retry is another run of the same turn.
            turn = Run.objects.filter(thread=change.thread, turn_seq=message.run.turn_seq).exclude(text="")
            later = Message.objects.filter(run=message.run, role=message.role, seq__gt=message.seq).exists()
            for run in turn:
                if (run.pk == message.run_id and not later) or (message.text and message.text in run.text):
                    change.update(run, text="")
                    calls += filter(None, [run.parent_call_id])
    return calls


def _blank_calls(change: Change, calls: Collection[uuid.UUID]) -> None:
    found = ToolCall.objects.filter(pk__in=calls)
    found.update(result=RESULT, private=False, display=None, sources=[], progress="", error_detail="")


def _blank_message(message: Message) -> None:
    # Its calls stay, so that their results still pair up in what the model is sent.
    kept = [parts.Call(part.id, part.name, "{}") for part in message.content if isinstance(part, parts.Call)]
    stored = parts.dump(kept)
    Message.objects.filter(pk=message.pk).update(**without_content(Message) | {"parts": stored}, redacted=True)
    if message.role == Message.Role.USER:
        Run.objects.filter(thread=message.thread_id, turn_seq=message.seq).update(extra={})
        Run.objects.filter(messages=message).exclude(root=None).update(state={})
    if kept:
        _blank_arguments(message)


def _blank_arguments(message: Message) -> None:
    calls = list(ToolCall.objects.filter(message=message).only("wait"))
    for call in calls:
        wait = {name: value for name, value in call.wait.items() if name == "run"}
        ToolCall.objects.filter(pk=call.pk).update(**without_content(ToolCall) | {"result": RESULT, "wait": wait})
    AuditRecord.objects.filter(thread_id=message.thread_id, call_id__in=[call.pk for call in calls]).update(content={})
    ids = {str(call.pk) for call in calls}
    for note in Message.objects.filter(thread=message.thread_id, role=Message.Role.SYSTEM, seq__gt=message.seq):
        stored = [part | {"arguments": "{}"} if part.get("call") in ids else part for part in note.parts]
        Message.objects.filter(pk=note.pk).update(parts=stored)


def _delete_files(change: Change, messages: list[Message]) -> None:
    files = [part for message in messages for part in message.content if isinstance(part, parts.File)]
    if not files:
        return
    Attachment.objects.filter(
        thread=change.thread, pk__in=[file.attachment for file in files if file.attachment]
    ).delete()
    # An edit keeps the files of the message that it replaces.
    for other in Message.objects.filter(thread=change.thread, role=Message.Role.USER).iterator():
        kept = [part for part in other.content if part not in files]
        if len(kept) < len(other.content):
            Message.objects.filter(pk=other.pk).update(parts=parts.dump(kept))


def _blank_traces(change: Change, message: Message, runs: Collection[uuid.UUID]) -> None:
    """What later work kept, and nobody can tell to be free of the message."""
    sent_it = Step.objects.filter(run__thread=change.thread, seq__gt=message.seq).values("run")
    later = Run.objects.filter(Q(pk__in=runs) | Q(pk__in=sent_it), thread=change.thread)
    Memory.objects.filter(Q(run__in=later) | Q(run=None), thread=change.thread).delete()
    later.update(error_detail="")
    steps = Step.objects.filter(run__in=later)
    steps.update(error="")
    for step in steps.filter(request__has_key="instructions").only("agent", "request").iterator():
        agent = registry.get(step.agent)
        if not (agent and agent.instructions == step.request["instructions"]):
            Step.objects.filter(pk=step.pk).update(request=step.request | {"instructions": ""})
    emitted = Event.objects.filter(thread=change.thread, type=Event.Type.CUSTOM, run_id__in=runs)
    for seq, data in emitted.values_list("seq", "data"):
        emitted.filter(seq=seq).update(data=data | {"value": None})


def _blank_thread(change: Change, message: Message) -> None:
    thread, top = change.thread, message
    while top.parent_call:
        top = top.parent_call.message
    if thread.summary_seq >= top.seq:
        change.update(thread, summary="", summary_seq=0)
    if message.role == Message.Role.USER:
        change.update(thread, page={})
    # A title comes from the first message. An edit of that one can be titled too, and a user may copy any.
    earlier = Message.objects.filter(thread=thread, role=Message.Role.USER, superseded=False, seq__lt=message.seq)
    first = message.role == Message.Role.USER and not earlier.exists()
    if first or thread.title.removesuffix("…") in " ".join(message.text.split()):
        change.update(thread, title="")
