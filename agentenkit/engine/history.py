"""A run's conversation: loaded once for each lease, extended in memory, and converted to turns for the model."""

import math
import unicodedata
import uuid
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile

from agentenkit.conf import config
from agentenkit.engine.citations import with_sources
from agentenkit.engine.files import file_for_model, media_size
from agentenkit.engine.tool_files import files_for_model
from agentenkit.llm.types import NATIVE, PAUSED, Media, Result, Turn
from agentenkit.models import Message, Run, Thread, ToolCall, queries
from agentenkit.models.run import CUT_OFF
from agentenkit.parts import Call, Effect, File, Reasoning, Takeover, Text
from agentenkit.utils import values

# Estimated cost, in bytes of text.
TURN_SIZE = 16
REMOVED = "[Removed by a moderator.]"
BY_A_PERSON = "[The next reply was written by a person from the team, not by you.]"
EDITED = "[A person changed this call's arguments to "


class History:
    def __init__(self, run: Run, thread: Thread) -> None:
        self.summary = thread.summary if thread.summary_seq and not run.root_id else ""
        if run.root_id:
            self.messages = list(Message.objects.filter(run=run, superseded=False).order_by("seq"))
        else:
            self.messages = queries.history(thread=thread.pk, after=thread.summary_seq)
        # Notes for the person about files that were left out. They are no part of the conversation.
        self.notices = [each for each in self.messages if "left_out" in each.provider]
        self.messages = [each for each in self.messages if "left_out" not in each.provider]
        self.calls: defaultdict[uuid.UUID, list[ToolCall]] = defaultdict(list)
        self._turns: dict[uuid.UUID, list[Turn]] = {}
        calling = {each.pk: each for each in self.messages if any(part["type"] == "call" for part in each.parts)}
        for call in ToolCall.objects.filter(message__in=list(calling)).order_by("position") if calling else ():
            call.thread, call.message = thread, calling[call.message_id]
            if call.run_id == run.pk:
                call.run = run
            self.calls[call.message_id].append(call)

    def add(self, message: Message, calls: Iterable[ToolCall] = ()) -> None:
        self.messages.append(message)
        self.calls[message.pk] = list(calls)

    def since(self, seq: int) -> list[Message]:
        """The messages after `seq`, except operators' replies, which neither start nor end a turn."""
        recent = takewhile(lambda message: message.seq > seq, reversed(self.messages))
        return [message for message in recent if message.role != Message.Role.OPERATOR][::-1]

    def last_answer(self, after: int, before: float = math.inf) -> Message | None:
        answers = [each for each in self.since(after) if each.role == Message.Role.ASSISTANT and each.seq < before]
        return answers[-1] if answers else None

    def summary_turns(self) -> list[Turn]:
        return [Turn("user", [Text(f"A summary of the conversation so far:\n{self.summary}")])] if self.summary else []

    def turns(self) -> list[Turn]:
        """Tool results are in full here. `shortened` truncates them before they are sent."""
        return self.summary_turns() + [turn for message in self.in_sent_order() for turn in self.turns_of(message)]

    def in_sent_order(self) -> list[Message]:
        """A question that was asked again comes after the replies and the note that followed it."""
        ordered: list[Message] = []
        question = None
        for message in self.messages:
            if message.role == Message.Role.USER:
                question = len(ordered)
            ordered.append(message)
            if question is not None and _asks_again(message):
                ordered.append(ordered.pop(question))
                question = len(ordered) - 1
        return ordered

    def turns_of(self, message: Message) -> list[Turn]:
        """A call and its result come from the same message, so compaction never separates them."""
        if message.pk not in self._turns:
            self._turns[message.pk] = _turns(message, self.calls[message.pk])
        return self._turns[message.pk]


def is_empty(parts: Iterable[object]) -> bool:
    """Reasoning, white space and invisible characters do not count as an answer."""
    return not any(isinstance(part, Call) or (isinstance(part, Text) and _is_visible(part.text)) for part in parts)


def _is_visible(text: str) -> bool:
    return any(not char.isspace() and unicodedata.category(char) != "Cf" for char in text)


def marked_text(message: Message) -> str:
    """The text, with a marker if it was truncated, for callers that do not see `message.ending`."""
    return message.text + CUT_OFF if message.ending == Message.Ending.TRUNCATED else message.text


def _asks_again(message: Message) -> bool:
    """Whether it is the note with which a regeneration begins. It has a run, and no text."""
    return message.role == Message.Role.SYSTEM and bool(message.run_id) and not (message.text or message.redacted)


def _turns(message: Message, calls: list[ToolCall]) -> list[Turn]:
    content = message.content
    if any(isinstance(part, Takeover) for part in content):
        return []
    if not content and _asks_again(message):
        return []
    if message.role in (Message.Role.USER, Message.Role.SYSTEM):
        user_parts: list[Text | Media] = [part for part in content if isinstance(part, Text) and part.text.strip()]
        user_parts += [file_for_model(part) for part in content if isinstance(part, File)]
        if effects := [part for part in content if isinstance(part, Effect)]:
            user_parts.append(Text(_effects(effects)))
        return [Turn("user", [*user_parts] if user_parts and not message.redacted else [Text(REMOVED)])]
    parts = [part for part in content if isinstance(part, Text | Reasoning | Call)]
    if message.redacted:
        parts = [Text(REMOVED), *(part for part in parts if isinstance(part, Call))]
    elif message.ending == Message.Ending.STOPPED:
        # Incomplete reasoning has no signature, so providers reject it.
        parts = [part for part in parts if isinstance(part, Text)]
    if is_empty(parts) and PAUSED not in message.provider:
        return []
    if message.ending == Message.Ending.TRUNCATED:
        parts.insert(next((at for at, part in enumerate(parts) if isinstance(part, Call)), len(parts)), Text(CUT_OFF))
    files = [part for call in calls for part in files_for_model(call)]
    results = [Turn("tool", [*map(result_of, calls), *files])] if calls else []
    author = [Turn("user", [Text(BY_A_PERSON)])] if message.role == Message.Role.OPERATOR else []
    return [*author, Turn("assistant", [*parts], message.provider), *results]


def result_of(call: ToolCall) -> Result:
    asked, failed = call.asked, call.status == ToolCall.Status.FAILED
    # Send only the error message, since each provider has its own way to mark a failed call.
    result = call.result.get("error", call.result) if failed and call.result else call.result
    text = with_sources(result if isinstance(result, str) else values.dumps(result), call)
    if call.edited_arguments is not None:
        text = f"{EDITED}{values.dumps(call.edited_arguments)}. Do not try the old ones.]\n{text}"
    return Result(asked.id, asked.name, text, failed)


def shortened(turns: Iterable[Turn]) -> list[Turn]:
    """Truncate each tool result to MAX_RESULT_CHARS_FOR_MODEL."""
    limit = config().max_result_chars_for_model
    return [_shortened_turn(turn, limit) if turn.role == "tool" else turn for turn in turns]


def _shortened_turn(turn: Turn, limit: int) -> Turn:
    """Every step passes the whole conversation through here, so a turn is copied only if it may change."""
    for each in turn.parts:
        if isinstance(each, Result) and len(each.text) > limit:
            parts = [shortened_result(part) if isinstance(part, Result) else part for part in turn.parts]
            return replace(turn, parts=parts)
    return turn


def shortened_result(result: Result) -> Result:
    text, limit = result.text, config().max_result_chars_for_model
    start = text.find("\n") + 1 if text.startswith(EDITED) else 0
    if (length := len(text) - start) <= limit:
        return result
    note = f"[Shortened: you see the first {limit} of {length} characters.]"
    return replace(result, text=f"{text[: start + limit]}\n{note}")


def _effects(effects: list[Effect]) -> str:
    lines = [f"- {each.name} {each.arguments} {'ran' if each.certain else 'may have run'}" for each in effects]
    intro = "[Part of this conversation was taken back, but the effects of these tool calls in it still stand."
    advice = (
        "The next message may ask for the same things. Do not repeat or offer again a call that changed something:"
        " say that it is done. Repeat any call that only reads, since you no longer have its result.]"
    )
    return "\n".join([intro, *dict.fromkeys(lines), advice])


def size_of(turns: Iterable[Turn]) -> int:
    """The size in bytes. A token is about four bytes, and at least one."""
    size = 0
    for turn in turns:
        size += TURN_SIZE
        for part in turn.parts:
            if isinstance(part, Media):
                size += media_size(part)
            else:
                text = part.arguments if isinstance(part, Call) else part.text
                size += len(text) if text.isascii() else len(text.encode(errors="replace"))
                size += len(part.provider.get(NATIVE, "")) if isinstance(part, Reasoning) else 0
    return size
