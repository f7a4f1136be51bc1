"""Stores what `Agent.deliver` is to be called with, in the transition that adds it to the thread."""

from typing import Any

from agentenkit import signals
from agentenkit.db.clock import database_time
from agentenkit.models import Delivery, Message, ToolCall
from agentenkit.transitions.change import Change


def add_message(change: Change, message: Message) -> None:
    # A run's own notes are prompts to its model, except those about files. Other notes tell the user something.
    is_prompt = message.role == Message.Role.SYSTEM and message.run_id and "left_out" not in message.provider
    for_user = message.role != Message.Role.USER and not is_prompt
    # An answer with no parts may still have a tool's files to bring.
    has_content = message.text.strip() or (message.role == Message.Role.ASSISTANT and not message.parts)
    if for_user and has_content and not message.parent_call_id and message.ending != Message.Ending.STOPPED:
        add(change, message_id=message.pk)


def add_card(change: Change, call: ToolCall) -> None:
    add(change, call_id=call.pk)


def add(change: Change, **content: Any) -> None:
    thread = change.thread
    if not thread.trial and (agent := thread.definition) and agent.overrides("deliver"):
        change.add(Delivery(thread_id=thread.pk, seq=thread.seq, due_at=database_time(), **content))
        change.signal(signals.delivery_added, thread=thread)
