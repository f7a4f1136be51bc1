"""Removes a message's content from every row that holds it or was derived from it."""

import uuid
from collections.abc import Collection

from django.db.models import Q, QuerySet

from agentenkit import parts
from agentenkit.db.querysets import in_chunks
from agentenkit.definitions import copies
from agentenkit.definitions.agents import registry
from agentenkit.definitions.context import User
from agentenkit.models import (
    Attachment,
    AuditRecord,
    Event,
    Feedback,
    Memory,
    Message,
    Run,
    Score,
    SentEvent,
    Step,
    ToolCall,
)
from agentenkit.models.content_columns import without_content
from agentenkit.models.run import ACTIVE
from agentenkit.models.tool_call import OPEN, final_answer_id
from agentenkit.transitions import endings, sent_events, sources, state_redaction
from agentenkit.transitions.change import Change

# The model reads these, so they are not translated.
RESULT = {"status": "removed", "message": "A moderator removed this call's arguments and result."}
ANSWER = {"status": "removed", "message": "A person answered, but the answer was removed."}
EVENT_DATA = {"status": "removed", "message": "This event happened, but its data was removed."}
BLANK_EVENT = without_content(SentEvent) | {"data": EVENT_DATA}


def redact(change: Change, message: Message) -> None:
    # A subagent's task is the argument of the call that started it.
    if message.parent_call and message.role == Message.Role.USER:
        message = message.parent_call.message
    # An open call cannot run without its arguments, and a running one would store its result afterwards.
    if message.calls.filter(status__in=OPEN).exists():
        endings.cancel_all(change, scheduled=False)

    for kind in copies.registered.values():
        kind.of_message(message).delete()
        kind.redacted(change.thread)
    messages, calls = _with_subagents(message)
    answers = _blank_answers(change, messages)
    _delete_returned_files(change, calls)
    emptied = ToolCall.objects.filter(pk__in={*calls, *answers})
    sources.remove_from_answers(message, emptied)
    emptied.update(result=RESULT, private=False, display=None, sources=[], progress="", error_detail="", final=False)
    _delete_files(change, messages)
    runs = {each.run_id for each in messages if each.run_id}
    _blank_derived(change, message, runs)
    awaited = ToolCall.objects.filter(pk__in=calls).values("event_key")
    blank_events(SentEvent.objects.filter(Q(key__in=awaited) | Q(thread_id=message.thread_id, run_id__in=runs)))
    _blank_thread(change, message)
    for each in messages:
        _blank_message(each)
    record_removal(change)


def erase_turns(change: Change, user: User) -> None:
    """Redact what a user said in someone else's thread, with the answers and what those turns did to the state."""
    thread = change.thread
    requested = Run.objects.filter(thread=thread, user=user)
    while run := requested.filter(status__in=ACTIVE).order_by("depth").first():
        endings.cancel(change, run)
    said = Message.objects.filter(thread=thread, role=Message.Role.USER, sender=user)
    # Include the turns in which someone else retried or regenerated an answer to this user.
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
    Score.objects.filter(run__in=runs | requested).update(comment="")
    requested.filter(scheduled__isnull=False).delete()
    runs.update(**without_content(Run, keep={"state", "scheduled"}))
    requested.update(user=None, account="", time_zone="")
    said.update(sender=None, client_key="")
    record_removal(change)


def erase_answers(change: Change, calls: QuerySet[ToolCall]) -> None:
    """Remove the answers and rejection reasons that were typed on these calls' cards."""
    for call in calls.filter(thread=change.thread):
        if call.reason == ToolCall.Reason.QUESTION and call.status == ToolCall.Status.DONE:
            change.update(call, result=ANSWER)
        elif call.result:
            change.update(call, result={name: value for name, value in call.result.items() if name != "reason"})
        _blank_summary(change, call.message)
    record_removal(change)


def erase_feedback(change: Change, given: QuerySet[Feedback]) -> None:
    """The ratings stay in the figures, as nobody's."""
    given.filter(thread=change.thread).update(rater="", comment="")
    record_removal(change)


def record_removal(change: Change) -> None:
    # The page or the subject's description may have shown it. The next request tells the model of both again.
    Message.objects.filter(thread=change.thread).exclude(context={}).update(context={})
    change.inbox_changed = True
    change.record(Event.Type.HISTORY_CHANGED, removed=True)


def removed_since_end(run_id: uuid.UUID | str) -> bool:
    """Whether the run has ended and content was then removed from its thread, or the thread was deleted."""
    run = Run.objects.only("thread", "seq", "status").filter(pk=run_id).first()
    if run is None or run.active:
        return run is None
    events = Event.objects.filter(thread=run.thread_id, seq__gte=run.seq)
    ended = events.filter(type=Event.Type.STATE_CHANGE, run_id=run.pk).order_by("-seq").values("seq")[:1]
    return events.filter(type=Event.Type.HISTORY_CHANGED, data__has_key="removed", seq__gt=ended).exists()


def blank_events(events: QuerySet[SentEvent]) -> None:
    """The rows stay, so that each still counts as sent."""
    events.update(**BLANK_EVENT)


def _with_subagents(message: Message) -> tuple[list[Message], list[uuid.UUID]]:
    """The message, its subagents' messages and the answers made of final results, and the ids of all their calls."""
    messages: list[Message] = []
    calls: list[uuid.UUID] = []
    level = [message]
    while level:
        made = list(ToolCall.objects.filter(message__in=level).values_list("pk", flat=True))
        messages, calls = messages + level, calls + made
        derived = Q(parent_call__in=made) | Q(pk__in=[final_answer_id(each.pk) for each in level])
        level = list(Message.objects.filter(derived, thread=message.thread_id))
    return messages, calls


def _blank_answers(change: Change, messages: list[Message]) -> list[uuid.UUID]:
    """Empty `Run.text` where it holds one of the messages. Returns the calls whose result was that text."""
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


def _delete_returned_files(change: Change, calls: list[uuid.UUID]) -> None:
    holding = list(ToolCall.objects.filter(thread=change.thread).exclude(files=[]).only("files"))
    removed = [file for call in holding if call.pk in calls for file in call.files]
    keys = [file["attachment"] for file in removed if file["attachment"]]
    Attachment.objects.filter(thread=change.thread, pk__in=keys).delete()
    # The call that started a subagent also lists the files of its final result.
    for call in holding:
        if (kept := [file for file in call.files if file not in removed]) != call.files:
            ToolCall.objects.filter(pk=call.pk).update(files=kept)


def _delete_files(change: Change, messages: list[Message]) -> None:
    files = [part for message in messages for part in message.content if isinstance(part, parts.File)]
    if not files:
        return
    Attachment.objects.filter(
        thread=change.thread, pk__in=[file.attachment for file in files if file.attachment]
    ).delete()
    # A notice that a file was left out has its name.
    for notice in Message.objects.filter(thread=change.thread, provider__has_key="left_out"):
        if notice.provider["left_out"]["files"].keys() & {file.key for file in files}:
            Message.objects.filter(pk=notice.pk).update(parts=[], text="")
    # An edit keeps the files of the message that it replaces.
    for other in in_chunks(Message.objects.filter(thread=change.thread, role=Message.Role.USER)):
        kept = [part for part in other.content if part not in files]
        if len(kept) < len(other.content):
            Message.objects.filter(pk=other.pk).update(parts=parts.dump(kept))


def _blank_derived(change: Change, message: Message, runs: Collection[uuid.UUID]) -> None:
    """Remove what the message's runs and later ones stored that may quote it."""
    later_steps = Step.objects.filter(run__thread=change.thread, seq__gt=message.seq).values("run")
    later = Run.objects.filter(Q(pk__in=runs) | Q(pk__in=later_steps), thread=change.thread)
    Memory.objects.filter(Q(run__in=later) | Q(run=None), thread=change.thread).delete()
    later.update(error_detail="")
    Score.objects.filter(run__in=later).update(comment="")
    Feedback.objects.filter(run__in=runs).update(comment="")
    steps = Step.objects.filter(run__in=later)
    steps.update(error="")
    for step in in_chunks(steps.filter(request__has_key="instructions").only("agent", "request")):
        agent = registry.get(step.agent)
        if not (agent and agent.instructions == step.request["instructions"]):
            Step.objects.filter(pk=step.pk).update(request=step.request | {"instructions": ""})
    emitted = Event.objects.filter(thread=change.thread, type=Event.Type.CUSTOM, run_id__in=runs)
    for seq, data in emitted.values_list("seq", "data"):
        emitted.filter(seq=seq).update(data=data | {"value": None})


def _blank_summary(change: Change, message: Message) -> None:
    while message.parent_call:
        message = message.parent_call.message
    if change.thread.summary_seq >= message.seq:
        change.update(change.thread, summary="", summary_seq=0)


def _blank_thread(change: Change, message: Message) -> None:
    thread = change.thread
    _blank_summary(change, message)
    change.update(thread, hand_over_reason="", recording=None)
    if message.role == Message.Role.USER:
        change.update(thread, page={})
    # The title is made from the first message or an edit of it, but a user may also paste any message into it.
    earlier = Message.objects.filter(thread=thread, role=Message.Role.USER, superseded=False, seq__lt=message.seq)
    first = message.role == Message.Role.USER and not earlier.exists()
    if first or thread.title.removesuffix("…") in " ".join(message.text.split()):
        change.update(thread, title="")
