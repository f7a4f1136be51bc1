"""Puts a remote agent's events together into the reply of one of our steps."""

import logging
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ag_ui import core

from agentenkit.agui.client import calls
from agentenkit.agui.client.messages import SEPARATOR
from agentenkit.agui.client.validation import ProtocolError
from agentenkit.agui.protocol import text_in
from agentenkit.conf import MIB
from agentenkit.errors import Refused
from agentenkit.llm.types import Listener, Reply, Usage
from agentenkit.parts import Call, Reasoning, Text, text_of
from agentenkit.utils import values
from agentenkit.utils.json_patch import apply_patch

logger = logging.getLogger(__name__)

MAX_CHARS = 16 * MIB
MAX_ITEMS = 1000
# Each patch copies it, on the event loop that all streams share.
MAX_STATE_CHARS = MIB


@dataclass(slots=True)
class Item:
    kind: Literal["text", "reasoning", "call"]
    id: str
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    # Its part's `provider`.
    facts: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class RemoteRun:
    """What is kept between our steps during one run of the remote agent."""

    state: Any
    # The ids of the messages and calls that are stored, or that were sent.
    known: set[str]
    # The calls that it resumes, with the arguments that were approved.
    resumed: dict[str, Call]
    # What its subagents have said since it last spoke itself. If it says no more, this is its answer.
    delegated: dict[str, Item] = field(default_factory=dict)
    has_text: bool = False
    # How its last subagent ended.
    subagent_end: core.SubagentFinishedEvent | core.SubagentErrorEvent | None = None


class ReplyBuilder:
    """The reply is complete once the remote's run ends, or sooner, once every call in it has its result."""

    def __init__(self, remote_run: RemoteRun, listener: Listener) -> None:
        self.remote_run, self.listener = remote_run, listener
        self.items: dict[tuple[str, str], Item] = {}
        self.last_streamed: dict[str, Item] = {}
        self.open: set[str] = set()
        self.size = sum(len(piece) for item in remote_run.delegated.values() for piece in item.pieces)
        self.end: core.RunFinishedEvent | core.RunErrorEvent | None = None

    @property
    def calls_finished(self) -> bool:
        return not self.open and bool(made := self._calls()) and all("result" in call.facts for call in made)

    def _calls(self) -> list[Item]:
        return [item for item in self.items.values() if item.kind == "call"]

    def add_event(self, event: core.Event) -> None:
        match event:
            case core.TextMessageContentEvent() if event.message_id in self.remote_run.delegated:
                self.remote_run.delegated[event.message_id].pieces.append(self._counted(event.delta))
            case core.TextMessageContentEvent():
                self._append("text", event.message_id, event.delta)
            case core.ReasoningMessageContentEvent():
                self._append("reasoning", event.message_id, event.delta)
            case core.ToolCallArgsEvent():
                self._append("call", event.tool_call_id, event.delta)
            # What it says in another role is no part of its answer.
            case core.TextMessageStartEvent(subagent_run_id=None, role=None | "assistant"):
                self.open.add(self._item("text", event.message_id).id)
            case core.TextMessageStartEvent(role=None | "assistant"):
                self._delegated(event.message_id)
            case core.SubagentFinishedEvent() | core.SubagentErrorEvent():
                self.remote_run.subagent_end = event
            case core.ReasoningMessageStartEvent(subagent_run_id=None):
                self.open.add(self._item("reasoning", event.message_id).id)
            case core.ToolCallStartEvent() if event.tool_call_id not in self.remote_run.resumed:
                self.open.add(self._call(event.tool_call_id, event.tool_call_name, event.parent_message_id).id)
            case core.TextMessageEndEvent(message_id=key) | core.ReasoningMessageEndEvent(message_id=key):
                self.open.discard(key)
            case core.ToolCallEndEvent():
                self.open.discard(event.tool_call_id)
            case core.ToolCallResultEvent():
                self._result(event.tool_call_id, event.message_id, text_in(event.content))
            case core.ReasoningEncryptedValueEvent():
                for kind in ["call"] if event.subtype == "tool-call" else ["reasoning", "text"]:
                    if item := self.items.get((kind, event.entity_id)):
                        item.facts["sealed"] = self._counted(event.encrypted_value)
            case core.MessagesSnapshotEvent():
                self._reconcile(event.messages)
            case core.StateSnapshotEvent():
                self._set_state(event.snapshot)
            case core.StateDeltaEvent():
                self._patch([each.model_dump(by_alias=True) for each in event.delta])
            case core.RunStartedEvent():
                self.open, self.end = set(), None
            case core.RunFinishedEvent() | core.RunErrorEvent():
                self.end = event

    def _item(self, kind: Any, key: str) -> Item:
        if len(self.items) >= MAX_ITEMS:
            raise ProtocolError(f"It sent more than {MAX_ITEMS} messages and calls in one step.")
        return self.items.setdefault((kind, key), Item(kind, key))

    def _delegated(self, key: str) -> Item:
        if len(self.remote_run.delegated) >= MAX_ITEMS:
            raise ProtocolError(f"Its subagents sent more than {MAX_ITEMS} messages in a row.")
        return self.remote_run.delegated.setdefault(key, Item("text", key))

    def _call(self, key: str, name: str, parent: str | None) -> Item:
        item = self._item("call", key)
        item.name = name
        # A message that an earlier step stored cannot hold this call too.
        if parent and parent not in self.remote_run.known:
            item.facts["parent"] = parent
        return item

    def _counted(self, text: str) -> str:
        self.size += len(text)
        if self.size > MAX_CHARS:
            raise ProtocolError(f"It sent more than {MAX_CHARS} characters in one step.")
        return text

    def _append(self, kind: Literal["text", "reasoning", "call"], key: str, text: str) -> None:
        if text and (item := self.items.get((kind, key))):
            item.pieces.append(self._counted(text))
            if kind == "text" and self.remote_run.delegated and text.strip():
                self.remote_run.delegated.clear()
            if kind != "call":
                follows = self.last_streamed.get(kind, item) is not item
                self.last_streamed[kind] = item
                self.listener(kind, SEPARATOR + text if follows else text)

    def _result(self, call_id: str, key: str, text: str, *, failed: bool = False) -> None:
        facts = {"kind": "done", "result": self._counted(text), "result_id": key, "failed": failed}
        if item := self.items.get(("call", call_id)):
            item.facts |= facts
        elif earlier := self.remote_run.resumed.pop(call_id, None):
            # Under the call's own name, its second card would read as if it had run twice.
            item = self._call(f"{call_id}-late", f"{earlier.name}_result", None)
            item.pieces, item.facts = [earlier.arguments], facts | {"kind": "late", "of": call_id}

    def _reconcile(self, messages: list[core.Message]) -> None:
        """A snapshot restates what was said since the last user message. What we have stored stays as it is."""
        asked = (at + 1 for at, each in enumerate(messages) if each.role == "user" and not each.subagent_run_id)
        start = max(asked, default=0)
        earlier, restated = self.items, {each.id for each in messages}
        if any(each.role == "assistant" and each.subagent_run_id for each in messages[start:]):
            self.remote_run.delegated.clear()
        keeps_reasoning = not any(each.role == "reasoning" for each in messages)
        self.items = {
            key: item
            for key, item in earlier.items()
            if (item.kind == "reasoning" and keeps_reasoning) or item.facts.get("kind") == "late"
        }
        self.size = 0
        for each in messages[start:]:
            if isinstance(each, core.ToolMessage):
                self._result(each.tool_call_id, each.id, each.error or text_in(each.content), failed=bool(each.error))
            elif isinstance(each, core.AssistantMessage | core.ReasoningMessage):
                self._restore(each, earlier, restated)

    def _restore(
        self, message: core.AssistantMessage | core.ReasoningMessage, earlier: dict[Any, Item], restated: set[str]
    ) -> None:
        known = self.remote_run.known
        made = getattr(message, "tool_calls", None) or []
        # Some agents give a message another id in the end, but a call keeps its own.
        stored = message.id in known or any(call.id in known for call in made)
        if message.role == "assistant" and (message.content or "").strip():
            delegated = self.remote_run.delegated
            if message.subagent_run_id and message.id not in known:
                self._delegated(message.id).pieces = [self._counted(message.content or "")]
            elif restated & delegated.keys() or not (stored or ("text", message.id) in earlier):
                # This message follows the subagents' messages: in the snapshot, or because it is new.
                delegated.clear()
        if not (stored or message.subagent_run_id):
            item = self._item("text" if message.role == "assistant" else "reasoning", message.id)
            item.pieces = [self._counted(message.content or "")]
            item.facts = {"sealed": message.encrypted_value} if message.encrypted_value else {}
        for call in made:
            if call.id not in known:
                item = self._call(call.id, call.function.name, message.id)
                item.pieces = [self._counted(call.function.arguments)]
                item.facts |= earlier.get(("call", call.id), item).facts

    def _patch(self, patch: list[Any]) -> None:
        try:
            self._set_state(apply_patch(self.remote_run.state, patch, MAX_STATE_CHARS))
        except Refused as error:
            if error.reason == "too_large":
                raise ProtocolError(error.message) from None
            logger.warning("A remote agent's state patch does not apply, so the state stays: %.200s", error)

    def _set_state(self, state: Any) -> None:
        if len(values.dumps(state)) > MAX_STATE_CHARS:
            raise ProtocolError(f"Its state has more than {MAX_STATE_CHARS} characters.")
        self.remote_run.state = state

    def problem(self) -> tuple[str, str] | None:
        """The error code and its detail, if the remote's run has ended without success."""
        end, subagent = self.end, self.remote_run.subagent_end
        if isinstance(end, core.RunErrorEvent):
            return "remote_error", f"{end.code or 'RUN_ERROR'}: {end.message}"
        if end and isinstance(end.outcome, core.RunFinishedCancelledOutcome):
            return "remote_cancelled", "Its run ended with the outcome cancelled."
        if isinstance(subagent, core.SubagentErrorEvent) and self._lacks_answer() and not self._returned():
            return "remote_error", f"{subagent.code or 'SUBAGENT_ERROR'}: {subagent.message}"
        return None

    def _lacks_answer(self) -> bool:
        """Whether the remote's run has finished without any text, and waits for nothing."""
        if not isinstance(self.end, core.RunFinishedEvent) or isinstance(
            self.end.outcome, core.RunFinishedInterruptOutcome
        ):
            return False
        texts = [item for item in [*self.items.values(), *self.remote_run.delegated.values()] if item.kind == "text"]
        has_text = self.remote_run.has_text or any(piece.strip() for item in texts for piece in item.pieces)
        return not has_text and all("result" in call.facts for call in self._calls())

    def _returned(self) -> str:
        """The return value of the run, or else of its last subagent."""
        for end in (self.end, self.remote_run.subagent_end):
            if (result := getattr(end, "result", None)) not in (None, "", {}, []):
                return (result if isinstance(result, str) else values.dumps(result))[:MAX_CHARS]
        return ""

    def text_parts(self, *, last: bool) -> list[Text | Reasoning | Call]:
        """Only the `last` step of the remote's run can tell that a subagent's text or a return value is the answer."""
        items = [*self.items.values(), *(self.remote_run.delegated.values() if last else [])]
        parts: list[Text | Reasoning | Call] = []
        for item in items:
            text, facts = "".join(item.pieces), item.facts | {"id": item.id}
            if item.kind == "reasoning":
                parts.append(Reasoning(text, facts))
            elif item.kind == "text" and text:
                parts.append(Text(SEPARATOR + text if any(isinstance(part, Text) for part in parts) else text, facts))
        if self._lacks_answer() and (returned := self._returned()):
            parts.append(Text(returned))
        return parts

    def reply(self, offered: set[str]) -> Reply:
        """A call with no result and no interrupt is for one of the tools that we `offered`."""
        parts = self.text_parts(last=self.end is not None)
        made = {item.id: Call(item.id, item.name, "".join(item.pieces), item.facts) for item in self._calls()}
        self.remote_run.has_text |= bool(text_of(parts).strip())
        for item in self.items.values():
            self.remote_run.known |= {item.id, item.facts.get("parent", item.id)}
        if isinstance(outcome := getattr(self.end, "outcome", None), core.RunFinishedInterruptOutcome):
            for interrupt in outcome.interrupts:
                about = made.get(interrupt.tool_call_id or "")
                card = calls.for_interrupt(interrupt, about if about and "kind" not in about.provider else None)
                made[card.id] = card
            asked_about = {interrupt.tool_call_id for interrupt in outcome.interrupts}
            for key, call in made.items():
                if "kind" not in call.provider and (call.name not in offered or key in asked_about):
                    made[key] = replace(call, provider=call.provider | {"kind": "held"})
        return Reply([*parts, *made.values()], self.usage())

    def usage(self) -> Usage | None:
        """The remote reports all of a run's at its end."""
        if not self.end:
            return Usage()
        if not self.end.usage:
            return None
        names = ["input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens", "reasoning_tokens"]
        return Usage(*(min(sum(getattr(each, name) or 0 for each in self.end.usage), 2**31 - 1) for name in names))
