"""Takes a thread back to one of its user's messages, for an edit or a new answer."""

from typing import Any

from agentenkit import signals
from agentenkit.models import Event, Message, Run, Step, Thread, ToolCall
from agentenkit.parts import Effect
from agentenkit.transitions import flags, sources, threads
from agentenkit.transitions.change import Change
from agentenkit.transitions.state_redaction import made_valid
from agentenkit.utils.values import dumps


def for_edit(change: Change, message: Message, text: str) -> None:
    """Remove the message and what followed it. `text` is that of the message which takes its place."""
    thread = change.thread
    asked = Message.objects.filter(thread=thread, role=Message.Role.USER, parent_call=None, superseded=False)
    if not asked.filter(seq__lt=message.seq).exists() and _has_own_title(thread, message):
        threads.update(change, title=threads.title_from(text))
    effects = _rewind(change, message.seq, message.run)
    _record(change, Message.of(effects, role=Message.Role.SYSTEM) if effects else None)


def for_new_answer(change: Change, question: Message, last: Run, run: Run) -> None:
    """Remove what followed the question. `run` will answer it in place of `last`."""
    flags.add(change, Thread.Flag.REGENERATED, last.pk)
    effects = _rewind(change, question.seq + 1, question.run or last)
    needs_note = effects or change.thread.messages.filter(seq__gt=question.seq, superseded=False).exists()
    # The model is sent the question after a note that has a run, and so after any replies that were kept.
    _record(change, Message.of(effects, role=Message.Role.SYSTEM, run=run) if needs_note else None)


def ask_again(change: Change, run: Run) -> None:
    """Have `run` answer the last question, although another answer has followed it."""
    _record(change, Message.of([], role=Message.Role.SYSTEM, run=run))


def _record(change: Change, note: Message | None) -> None:
    """The note may have nothing to show, so it has no event of its own. Followers get it with their snapshot."""
    if note:
        change.add(note, thread=change.thread, seq=change.next_seq)
        change.signal(signals.message_added, message=note)
    change.record(Event.Type.HISTORY_CHANGED)


def _has_own_title(thread: Thread, first: Message) -> bool:
    """Whether the title was made from the first message, and not by a person."""
    if thread.title in ("", threads.title_from(first.text)):
        return True
    written = Step.objects.filter(run__thread=thread, kind=Step.Kind.TITLE, status=Step.Status.DONE, seq__gt=first.seq)
    return written.exists() and not thread.events.filter(seq__gt=first.seq, data__has_key="renamed").exists()


def _rewind(change: Change, seq: int, turn: Run | None) -> list[Effect]:
    """Remove the messages from `seq` on, except operators' replies. Return the tool calls in them that already ran."""
    thread = change.thread
    removed = Message.objects.filter(thread=thread, seq__gte=seq, superseded=False).exclude(role=Message.Role.OPERATOR)
    ran = ToolCall.objects.filter(message__in=removed, attempt__gt=0).exclude(reason=ToolCall.Reason.SUBAGENT)
    notes = removed.filter(role=Message.Role.SYSTEM).order_by("seq")
    effects = [part for note in notes for part in note.content if isinstance(part, Effect)]
    effects += [effect for call in ran.order_by("message__seq", "position") if (effect := _effect(call))]
    removed.update(superseded=True)
    sources.recount(change)
    if thread.summary_seq >= seq:
        change.update(thread, summary="", summary_seq=0)
    if turn:
        threads.set_state(change, _state_before(thread, turn))
    return effects


def _state_before(thread: Thread, turn: Run) -> dict[str, Any]:
    """The state in which the turn began, with the fields that a person has written since as they left them."""
    events = thread.events.filter(seq__gt=turn.turn_seq, type=Event.Type.SHARED_STATE, data__has_key="written")
    written = {name: event.seq for event in events.order_by("seq") for name in event.data["written"]}
    state = dict(turn.state)
    for name, seq in written.items():
        # A later turn may have changed the field again, but it began with the person's value.
        later = Run.objects.filter(thread=thread, root=None, turn_seq__gt=seq).order_by("turn_seq").first()
        if name in (source := later.state if later else thread.state):
            state[name] = source[name]
    return made_valid(thread.agent, turn.state, state, turn.state) if written else state


def _effect(call: ToolCall) -> Effect | None:
    # A tool that started a wait has run. One that failed or was stopped may have had an effect, unless it was atomic.
    certain = call.status == ToolCall.Status.DONE or call.reason in (ToolCall.Reason.EVENT, ToolCall.Reason.QUESTION)
    if certain or call.guarantee != "atomic":
        return Effect(str(call.pk), call.name, dumps(call.arguments), certain)
    return None
