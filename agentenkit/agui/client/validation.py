"""Checks a remote agent's events against the protocol, and expands its shorthand chunks."""

import logging
from typing import Any, NamedTuple

from ag_ui import core
from ag_ui.core import EventType as Type
from pydantic import BaseModel, TypeAdapter, ValidationError

from agentenkit.agui.protocol import validate_known
from agentenkit.conf import describe

logger = logging.getLogger(__name__)

EVENT: TypeAdapter[core.Event] = TypeAdapter(core.Event)
KNOWN = {each.value for each in Type}


class ProtocolError(Exception):
    """The stream broke the protocol."""


class EventGroup(NamedTuple):
    """The start, content and end events of one kind of item."""

    name: str
    key: str
    start: Any
    content: Any
    end: Any
    chunk: Any = None
    # The start event's fields, with defaults. A later chunk may only repeat them.
    start_fields: tuple[tuple[str, str | None], ...] = ()


GROUPS = [
    EventGroup(
        "message",
        "message_id",
        core.TextMessageStartEvent,
        core.TextMessageContentEvent,
        core.TextMessageEndEvent,
        core.TextMessageChunkEvent,
        (("role", "assistant"), ("name", None)),
    ),
    EventGroup(
        "tool call",
        "tool_call_id",
        core.ToolCallStartEvent,
        core.ToolCallArgsEvent,
        core.ToolCallEndEvent,
        core.ToolCallChunkEvent,
        (("tool_call_name", None), ("parent_message_id", None)),
    ),
    EventGroup(
        "reasoning message",
        "message_id",
        core.ReasoningMessageStartEvent,
        core.ReasoningMessageContentEvent,
        core.ReasoningMessageEndEvent,
        core.ReasoningMessageChunkEvent,
    ),
    EventGroup("reasoning span", "message_id", core.ReasoningStartEvent, None, core.ReasoningEndEvent),
    EventGroup("step", "step_name", core.StepStartedEvent, None, core.StepFinishedEvent),
    EventGroup("subagent", "subagent_run_id", core.SubagentStartedEvent, None, core.SubagentFinishedEvent),
    EventGroup("subagent", "subagent_run_id", None, None, core.SubagentErrorEvent),
]
GROUP_OF = {kind: each for each in GROUPS for kind in (each.start, each.content, each.end, each.chunk) if kind}
CLOSE_ALL_CHUNKS = {Type.RUN_STARTED, Type.RUN_FINISHED, Type.RUN_ERROR, Type.MESSAGES_SNAPSHOT}
CLOSE_NO_CHUNK = {
    Type.RAW,
    Type.ACTIVITY_SNAPSHOT,
    Type.ACTIVITY_DELTA,
    Type.REASONING_ENCRYPTED_VALUE,
    Type.SUBAGENT_STARTED,
}


class Reader:
    def __init__(self) -> None:
        # The last event that began or ended a run.
        self.boundary: Type | None = None
        # What is open, with the subagent that owns it.
        self.open: dict[tuple[str, str, str | None], str | None] = {}
        self.subagents: set[str | None] = set()
        # By subagent (None for the agent itself): the start event of the item that it is sending in chunks.
        self.chunked: dict[str | None, Any] = {}
        self.warned = False

    @property
    def ended(self) -> bool:
        return self.boundary in (Type.RUN_FINISHED, Type.RUN_ERROR)

    def read(self, data: Any) -> list[core.Event]:
        """The events that one on the wire stands for. Raises `ProtocolError`."""
        if isinstance(data, BaseModel):
            data = data.model_dump(mode="json", by_alias=True)
        if not (isinstance(data, dict) and isinstance(data.get("type"), str)):
            raise ProtocolError("An event must be an object with a type.")
        if data["type"] not in KNOWN:
            if not self.warned:
                logger.warning("A remote agent's events of unknown types, such as %.100r, are dropped.", data["type"])
            self.warned = True
            return []
        try:
            events = self._expand(validate_known(EVENT, data))
        except ValidationError as error:
            raise ProtocolError(f"{data['type']} is malformed. {describe(error)}") from None
        for event in events:
            self._verify(event)
        return events

    def _expand(self, event: Any) -> list[Any]:
        group = GROUP_OF.get(type(event))
        if group and type(event) is group.chunk:
            return self._chunk(group, event)
        if not self.chunked or event.type in CLOSE_NO_CHUNK:
            return [event]
        subagents = list(self.chunked) if event.type in CLOSE_ALL_CHUNKS else [event.subagent_run_id]
        return [*(end for subagent in subagents for end in self._close(subagent)), event]

    def _close(self, subagent: str | None) -> list[Any]:
        if (start := self.chunked.pop(subagent, None)) is None:
            return []
        group = GROUP_OF[type(start)]
        return [group.end(**{group.key: getattr(start, group.key)}, subagent_run_id=subagent)]

    def _chunk(self, group: EventGroup, chunk: Any) -> list[Any]:
        key, events = getattr(chunk, group.key), []
        given = {name: value for name, _default in group.start_fields if (value := getattr(chunk, name)) is not None}
        if start := self._continued(group, chunk):
            if any(getattr(start, name) != value for name, value in given.items()):
                raise ProtocolError(f"{chunk.type.value} contradicts the chunk that opened its {group.name}.")
        else:
            subagent = chunk.subagent_run_id
            events = self._close(subagent)
            # This refuses a first chunk that lacks its id, or its tool's name.
            start = self.chunked[subagent] = group.start(
                **dict(group.start_fields) | given | {group.key: key}, subagent_run_id=subagent
            )
            events.append(start)
        if chunk.delta:
            about = {group.key: getattr(start, group.key), "subagent_run_id": chunk.subagent_run_id}
            events.append(group.content(**about, delta=chunk.delta))
        return events

    def _continued(self, group: EventGroup, chunk: Any) -> Any:
        subagents = {subagent: start for subagent, start in self.chunked.items() if type(start) is group.start}
        if (key := getattr(chunk, group.key)) is not None:
            return next((start for start in subagents.values() if getattr(start, group.key) == key), None)
        if chunk.subagent_run_id is not None or None in subagents:
            return subagents.get(chunk.subagent_run_id)
        if len(subagents) > 1:
            raise ProtocolError(f"{chunk.type.value} does not say which subagent's {group.name} it continues.")
        return next(iter(subagents.values()), None)

    def _verify(self, event: Any) -> None:
        running = self.boundary == Type.RUN_STARTED
        if event.type == Type.RUN_STARTED:
            fits = not running
            self.open, self.subagents = {}, set()
        else:
            fits = running or (event.type == Type.RUN_ERROR and self.boundary != Type.RUN_ERROR)
        if not fits:
            place = f"after {self.boundary.value}" if self.boundary else "before RUN_STARTED"
            raise ProtocolError(f"{event.type.value} came {place}.")
        if event.type == Type.RUN_FINISHED and self.open:
            name, key, _subagent = next(iter(self.open))
            raise ProtocolError(f"RUN_FINISHED came while the {name} {key!r} was open.")
        if event.type in (Type.RUN_STARTED, Type.RUN_FINISHED, Type.RUN_ERROR):
            self.boundary = event.type
        elif group := GROUP_OF.get(type(event)):
            self._verify_item(group, event)

    def _verify_item(self, group: EventGroup, event: Any) -> None:
        key, owner = getattr(event, group.key), event.subagent_run_id
        # Each subagent has steps of its own.
        item = (group.name, key, owner if group.name == "step" else None)
        if type(event) is group.start:
            if item in self.open or (group.name == "subagent" and key in self.subagents):
                raise ProtocolError(f"{event.type.value} opens the {group.name} {key!r} a second time.")
            self.open[item] = owner
            if group.name == "subagent":
                self.subagents.add(key)
        elif item not in self.open:
            raise ProtocolError(f"{event.type.value} is for the {group.name} {key!r}, which is not open.")
        elif owner not in (None, self.open[item]):
            raise ProtocolError(f"{event.type.value} gives the {group.name} {key!r} to another subagent.")
        elif type(event) is group.end:
            del self.open[item]
