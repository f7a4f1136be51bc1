"""Reads the transcripts of results line by line, and aligns two of them."""

import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any

from django.db.models import Q

from agentenkit.models import Message, Run, ToolCall


@dataclass(frozen=True)
class Line:
    """What an agent said, or a call that it made."""

    agent: str
    # Of a subagent.
    nested: bool
    text: str = ""
    tool: str = ""
    arguments: Any = None
    result: Any = None
    # As `ToolCall.replay`.
    replay: str = ""


@dataclass(frozen=True)
class Row:
    lines: tuple[Line | None, ...]

    @property
    def differs(self) -> bool:
        return self.lines[0] != self.lines[-1]


def lines_of(roots: Collection[uuid.UUID]) -> dict[uuid.UUID, list[Line]]:
    """By root run, without the prompt and the history."""
    runs = Run.objects.filter(Q(pk__in=roots) | Q(root__in=roots))
    root_of = {pk: root or pk for pk, root in runs.values_list("pk", "root")}
    calls = defaultdict(list)
    for call in ToolCall.objects.filter(run__in=root_of).order_by("position"):
        calls[call.message_id].append(call)
    found: dict[uuid.UUID, list[Line]] = {root: [] for root in root_of.values()}
    messages = Message.objects.filter(run__in=root_of, role=Message.Role.ASSISTANT).order_by("seq")
    for pk, run, agent, text in messages.values_list("pk", "run", "agent", "text"):
        lines, nested = found[root_of[run]], root_of[run] != run
        if text:
            lines.append(Line(agent, nested, text))
        lines += [
            Line(agent, nested, tool=call.name, arguments=call.arguments, result=call.result, replay=call.replay)
            for call in calls[pk]
        ]
    return found


def align(left: Sequence[Line], right: Sequence[Line]) -> list[Row]:
    """Equal lines go side by side, and between those, calls of the same tool and texts of the same agent."""
    rows = []
    for same, ours, theirs in _blocks(left, right, repr):
        blocks = [(same, ours, theirs)] if same else _blocks(ours, theirs, lambda line: (line.agent, line.tool))
        rows += [Row(pair) for _same, first, second in blocks for pair in zip_longest(first, second)]
    return rows


def _blocks(
    left: Sequence[Line], right: Sequence[Line], key: Any
) -> Iterator[tuple[bool, Sequence[Line], Sequence[Line]]]:
    matcher = SequenceMatcher(None, [key(line) for line in left], [key(line) for line in right], autojunk=False)
    for tag, start, end, other_start, other_end in matcher.get_opcodes():
        yield tag == "equal", left[start:end], right[other_start:other_end]
