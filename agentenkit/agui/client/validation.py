"""Holds a remote agent's events to the protocol, and expands its shorthand chunks."""

import logging
from typing import Any, NamedTuple

from ag_ui import core
from ag_ui.core import EventType as Type
from pydantic import BaseModel, TypeAdapter, ValidationError

from agentenkit.agui.protocol import admit
from agentenkit.conf import describe

logger = logging.getLogger(__name__)

EVENT: TypeAdapter[core.Event] = TypeAdapter(core.Event)
KNOWN = {each.value for each in Type}


class Violation(Exception):
    """The stream broke the protocol."""


class Family(NamedTuple):
    """Something that opens, may grow, and closes."""

    name: str
    key: str
    start: Any
    content: Any
    end: Any
    chunk: Any = None
    # What an opening says, with defaults. A later chunk may only repeat it.
    facts: tuple[tuple[str, str | None], ...] = ()


FAMILIES = [
    Family(
        "message",
        "message_id",
        core.TextMessageStartEvent,
        core.TextMessageContentEvent,
        core.TextMessageEndEvent,
        core.TextMessageChunkEvent,
        (("role", "assistant"), ("name", None)),
    ),
    Family(
        "tool call",
        "tool_call_id",
        core.ToolCallStartEvent,
        core.ToolCallArgsEvent,
        core.ToolCallEndEvent,
        core.ToolCallChunkEvent,
        (("tool_call_name", None), ("parent_message_id", None)),
    ),
    Family(
        "reasoning message",
        "message_id",
        core.ReasoningMessageStartEvent,
        core.ReasoningMessageContentEvent,
        core.ReasoningMessageEndEvent,
        core.ReasoningMessageChunkEvent,
    ),
    Family("reasoning span", "message_id", core.ReasoningStartEvent, None, core.ReasoningEndEvent),
    Family("step", "step_name", core.StepStartedEvent, None, core.StepFinishedEvent),
    Family("subagent", "subagent_run_id", core.SubagentStartedEvent, None, core.SubagentFinishedEvent),
    Family("subagent", "subagent_run_id", None, None, core.SubagentErrorEvent),
]
FAMILY = {kind: each for each in FAMILIES for kind in (each.start, each.content, each.end, each.chunk) if kind}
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
        # The opening of what each lane, a subagent's or the agent's own, is sending in chunks.
        self.chunked: dict[str | None, Any] = {}
        self.warned = False

    @property
    def ended(self) -> bool:
        return self.boundary in (Type.RUN_FINISHED, Type.RUN_ERROR)

    def read(self, data: Any) -> list[core.Event]:
        """The events that one on the wire stands for. Raises `Violation`."""
        if isinstance(data, BaseModel):
            data = data.model_dump(mode="json", by_alias=True)
        if not (isinstance(data, dict) and isinstance(data.get("type"), str)):
            raise Violation("An event must be an object with a type.")
        if data["type"] not in KNOWN:
            if not self.warned:
                logger.warning("A remote agent's events of unknown types, such as %.100r, are dropped.", data["type"])
            self.warned = True
            return []
        try:
            events = self._expand(admit(EVENT, data))
        except ValidationError as error:
            raise Violation(f"{data['type']} is malformed. {describe(error)}") from None
        for event in events:
            self._verify(event)
        return events

    def _expand(self, event: Any) -> list[Any]:
        family = FAMILY.get(type(event))
        if family and type(event) is family.chunk:
            return self._chunk(family, event)
        if not self.chunked or event.type in CLOSE_NO_CHUNK:
            return [event]
        lanes = list(self.chunked) if event.type in CLOSE_ALL_CHUNKS else [event.subagent_run_id]
        return [*(end for lane in lanes for end in self._close(lane)), event]

    def _close(self, lane: str | None) -> list[Any]:
        if (start := self.chunked.pop(lane, None)) is None:
            return []
        family = FAMILY[type(start)]
        return [family.end(**{family.key: getattr(start, family.key)}, subagent_run_id=lane)]

    def _chunk(self, family: Family, chunk: Any) -> list[Any]:
        key, events = getattr(chunk, family.key), []
        given = {name: value for name, _default in family.facts if (value := getattr(chunk, name)) is not None}
        if start := self._continued(family, chunk):
            if any(getattr(start, name) != value for name, value in given.items()):
                raise Violation(f"{chunk.type.value} contradicts the chunk that opened its {family.name}.")
        else:
            lane = chunk.subagent_run_id
            events = self._close(lane)
            # This refuses a first chunk that lacks its id, or its tool's name.
            start = self.chunked[lane] = family.start(
                **dict(family.facts) | given | {family.key: key}, subagent_run_id=lane
            )
            events.append(start)
        if chunk.delta:
            about = {family.key: getattr(start, family.key), "subagent_run_id": chunk.subagent_run_id}
            events.append(family.content(**about, delta=chunk.delta))
        return events

    def _continued(self, family: Family, chunk: Any) -> Any:
        lanes = {lane: start for lane, start in self.chunked.items() if type(start) is family.start}
        if (key := getattr(chunk, family.key)) is not None:
            return next((start for start in lanes.values() if getattr(start, family.key) == key), None)
        if chunk.subagent_run_id is not None or None in lanes:
            return lanes.get(chunk.subagent_run_id)
        if len(lanes) > 1:
            raise Violation(f"{chunk.type.value} does not say which subagent's {family.name} it continues.")
        return next(iter(lanes.values()), None)

    def _verify(self, event: Any) -> None:
        running = self.boundary == Type.RUN_STARTED
        if event.type == Type.RUN_STARTED:
            fits = not running
            self.open, self.subagents = {}, set()
        else:
            fits = running or (event.type == Type.RUN_ERROR and self.boundary != Type.RUN_ERROR)
        if not fits:
            place = f"after {self.boundary.value}" if self.boundary else "before RUN_STARTED"
            raise Violation(f"{event.type.value} came {place}.")
        if event.type == Type.RUN_FINISHED and self.open:
            name, key, _lane = next(iter(self.open))
            raise Violation(f"RUN_FINISHED came while the {name} {key!r} was open.")
        if event.type in (Type.RUN_STARTED, Type.RUN_FINISHED, Type.RUN_ERROR):
            self.boundary = event.type
        elif family := FAMILY.get(type(event)):
            self._verify_item(family, event)

    def _verify_item(self, family: Family, event: Any) -> None:
        key, owner = getattr(event, family.key), event.subagent_run_id
        # Each subagent has steps of its own.
        item = (family.name, key, owner if family.name == "step" else None)
        if type(event) is family.start:
            if item in self.open or (family.name == "subagent" and key in self.subagents):
                raise Violation(f"{event.type.value} opens the {family.name} {key!r} a second time.")
            self.open[item] = owner
            if family.name == "subagent":
                self.subagents.add(key)
        elif item not in self.open:
            raise Violation(f"{event.type.value} is for the {family.name} {key!r}, which is not open.")
        elif owner not in (None, self.open[item]):
            raise Violation(f"{event.type.value} gives the {family.name} {key!r} to another subagent.")
        elif type(event) is family.end:
            del self.open[item]
