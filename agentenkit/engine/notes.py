"""What a model is told besides the conversation: the subject, the date and the user's page.

A provider's cache holds only up to the first change in a request. So a note is stored with the answer that it came
before, in `Message.context`, and keeps its place in later requests. A new one is added only when its text has changed.
"""

import uuid
from collections.abc import Callable, Iterable
from dataclasses import replace

from agentenkit.context.browser_tools import EMPTY_PAGE, page_context
from agentenkit.engine.execution import Execution
from agentenkit.engine.guards import Guards
from agentenkit.llm.types import PAUSED, Turn
from agentenkit.models import Message
from agentenkit.parts import Text
from agentenkit.utils import values

# By topic: "subject", "date" or "page", which hold until they change, or "prompt", which is for one answer.
Context = dict[str, str]


class Notes:
    """For one request. Hooks may tell each agent and user something else, so only their own notes are sent again."""

    def __init__(self, execution: Execution, guards: Guards, prompt: str) -> None:
        agent, ctx = execution.agents[-1], execution.ctx
        self.execution, self.guards, self.user = execution, guards, str(execution.run.user_id or "")
        self.by_message: dict[uuid.UUID, Context] = {}
        told: Context = {}
        for message in execution.history.messages:
            if message.agent == agent.name and message.context.get("user") == self.user:
                told = told | {"prompt": ""} | message.context
                self.by_message[message.id] = told
            elif told and message.role == Message.Role.ASSISTANT:
                # Needed if a guard drops the earlier turns.
                self.by_message[message.id] = told | {"prompt": ""}
        subject = agent.describe_subject(ctx) if ctx.subject is not None else ""
        self.now: Context = {
            "subject": values.clean_text(str(subject or "")),
            "date": values.clean_text(str(agent.describe_date(ctx) or "")),
            "page": page_context(agent, ctx) or (EMPTY_PAGE if told.get("page") and agent.browser_tools else ""),
            "prompt": prompt,
        }
        self.told = told
        self.first_date, self.is_resumed = "", False

    @property
    def stored(self) -> Context:
        """For the answer's `Message.context`. Read it after `turns`."""
        changed = {} if self.is_resumed else _changes(self.told, self.now)
        return changed and {"user": self.user, **changed}

    def turns(self) -> list[Turn]:
        """The conversation after `get_history`, with the notes."""
        turns: list[Turn] = []
        told: Context = {}
        # Most answers have the context of the one before.
        unchanged: Context = {}
        for turn in tagged_history(self.execution, self.guards, self._tag):
            if turn.context and turn.context != unchanged:
                unchanged = {} if _changes(told, turn.context) else turn.context
                self._add(turns, told, turn.context)
            turns.append(turn)
        if turns and turns[-1].role == "assistant" and not self.now["prompt"]:
            # Without a user turn at the end, a provider would continue the last answer.
            self.now["prompt"] = f"[It is your turn now, as the agent {self.execution.agents[-1].name}.]"
        self._add(turns, told, self.now)
        self.is_resumed = _ends_paused(turns)
        return turns

    def _tag(self, message: Message, turns: list[Turn]) -> Iterable[Turn]:
        context = self.by_message.get(message.id)
        return [replace(turns[0], context=context), *turns[1:]] if context and turns else turns

    def _add(self, turns: list[Turn], told: Context, context: Context) -> None:
        for topic, text in _changes(told, context).items():
            first = topic not in told
            if _ends_paused(turns) and not (first and topic in ("subject", "date")):
                # Nothing may come between a paused answer and its rest. The change is told afterwards.
                continue
            told[topic] = text
            if topic == "prompt":
                turns.append(Turn("user", [Text(text)]))
            elif not self.now[topic]:
                # The agent no longer tells of it at all.
                continue
            elif topic == "subject":
                # Not an instruction, since it often holds a user's text. Filtered apart, so that a window keeps it.
                notes = self.guards.get_history([Turn("user", [Text(text)])])
                _insert(turns, notes, 0 if first else None)
            elif topic == "date" and first:
                self.first_date = text
            else:
                _insert(turns, [Turn("user", [Text(f"[{text}]" if topic == "date" else text)])])


def tagged_history(
    execution: Execution, guards: Guards, tag: Callable[[Message, list[Turn]], Iterable[Turn]]
) -> list[Turn]:
    """The turns after `get_history`. `tag` sets the `context` of a message's turns, which marks a place for notes."""
    history = execution.history
    turns = history.summary_turns() + [
        turn for each in history.in_sent_order() for turn in tag(each, history.turns_of(each))
    ]
    filtered = guards.get_history(turns)
    if filtered is not turns and len(filtered) == len(turns) and not any(turn.context for turn in filtered):
        # The hook has built new turns.
        return [replace(new, context=old.context) for new, old in zip(filtered, turns, strict=True)]
    return filtered


def _ends_paused(turns: list[Turn]) -> bool:
    return bool(turns) and PAUSED in turns[-1].provider


def _changes(told: Context, context: Context) -> Context:
    texts = ((topic, context.get(topic)) for topic in ("subject", "date", "page", "prompt"))
    return {topic: text for topic, text in texts if text and (topic == "prompt" or text != told.get(topic))}


def _insert(turns: list[Turn], notes: list[Turn], at: int | None = None) -> None:
    """Before the user's latest messages, or with the tool results. So the last turn is still the one to answer."""
    if at is None and turns and turns[-1].role == "tool":
        turns[-1] = replace(turns[-1], parts=[*turns[-1].parts, *(part for note in notes for part in note.parts)])
        return
    if at is None:
        at = len(turns)
        while at and turns[at - 1].role == "user" and not turns[at - 1].context:
            at -= 1
    # Marked, so that the next note goes after these.
    turns[at:at] = [replace(note, context={"note": ""}) for note in notes]
