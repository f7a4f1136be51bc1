"""Passes each request and reply through the hooks of the current agent and its enclosing agents, innermost first."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from agentenkit.context.run_context import Context
from agentenkit.definitions.agents import Agent, Network
from agentenkit.engine.execution import Execution
from agentenkit.engine.history import shortened
from agentenkit.llm.types import Reply, Request, Turn

# An answer is "answer" to the guards of its own agent and networks, and "subagent" to those of a parent run.
Kind = Literal["answer", "subagent", "route", "summary", "title"]

HOOKS = ("get_history", "before_model", "after_model")
# Appended to instructions that a guard may edit but not replace. If it is missing afterwards, they were replaced.
END_OF_INSTRUCTIONS = "\n\n(End of instructions.)"


@dataclass(slots=True)
class GuardedRequest(Request):
    kind: Kind = "answer"


@dataclass(slots=True)
class GuardedReply(Reply):
    kind: Kind = "answer"


@dataclass(frozen=True)
class Guard:
    agent: Agent
    ctx: Context
    kind: Kind
    # Another member of the network. It does not make the request, but its part of the conversation is in it.
    sibling: bool = False

    def around_hook(self) -> AbstractContextManager[object]:
        """The caller has already entered every `around_step` except those of the siblings."""
        return self.agent.around_step(self.ctx) if self.sibling else nullcontext()

    def get_history(self, turns: list[Turn]) -> list[Turn]:
        """A sibling filters one exchange at a time, so that a hook that keeps only the last turns drops none."""
        pieces = _exchanges(turns) if self.sibling else [turns]
        with self.around_hook():
            return [turn for piece in pieces for turn in self.agent.get_history(self.ctx, piece)]

    def before_model(self, request: Request) -> Request:
        """A guard may be written only for its agent's answers, so it can change only part of any other request."""
        given = GuardedRequest(**_fields_of(request, Request), kind=self.kind)
        if self.kind == "answer":
            return self.agent.before_model(self.ctx, given) or given
        given.instructions += END_OF_INSTRUCTIONS
        given.tools, given.options = list(given.tools), dict(given.options)
        with self.around_hook():
            changed = self.agent.before_model(self.ctx, given) or given
        request = replace(request, turns=changed.turns)
        if not self.sibling:
            request.model = changed.model
            if END_OF_INSTRUCTIONS in changed.instructions:
                request.instructions = changed.instructions.replace(END_OF_INSTRUCTIONS, "")
        return request

    def after_model(self, reply: Reply) -> Reply:
        given = GuardedReply(**_fields_of(reply, Reply), kind=self.kind)
        given.parts = list(given.parts)
        with self.around_hook():
            changed = self.agent.after_model(self.ctx, given) or given
        # A guard that builds a new `Reply` usually forgets to copy these.
        truncated, provider = reply.truncated or changed.truncated, changed.provider or reply.provider
        return replace(changed, truncated=truncated, provider=provider)


class Guards:
    """The guards for one request and its reply. Create and use it inside `execution.around_step()`."""

    def __init__(self, execution: Execution, kind: Kind) -> None:
        self.kind = kind
        # A guard's changes to the state are saved only for answers.
        ctx = execution.ctx if kind == "answer" else execution.ctx.branch()
        guards = [] if kind == "answer" else [Guard(each, ctx, kind, sibling=True) for each in _siblings(execution)]
        guards += [Guard(agent, ctx, kind) for agent in reversed(execution.agents)]
        guards += [Guard(*parent, "subagent" if kind == "answer" else kind) for parent in reversed(execution.ancestors)]
        self._guards = {hook: [each for each in guards if each.agent.overrides(hook)] for hook in HOOKS}

    @property
    def allow_streaming(self) -> bool:
        """`after_model` cannot retract streamed text, so every agent with that hook must set `stream = True`."""
        return all(guard.agent.stream for guard in self._guards["after_model"])

    def get_history(self, turns: list[Turn]) -> list[Turn]:
        """Return a copy, which hooks may modify."""
        if self._guards["get_history"] or self._guards["before_model"]:
            turns = [replace(turn, parts=list(turn.parts)) for turn in turns]
        for guard in self._guards["get_history"]:
            turns = guard.get_history(turns)
        return turns

    def before_model(self, request: Request) -> Request:
        """Shorten long results last, since a guard may not recognise half of a secret."""
        for guard in self._guards["before_model"]:
            request = guard.before_model(request)
        guarded = GuardedRequest(**_fields_of(request, Request), kind=self.kind)
        guarded.turns = shortened(guarded.turns)
        return guarded

    def after_model(self, reply: Reply) -> Reply:
        for guard in self._guards["after_model"]:
            reply = guard.after_model(reply)
        return reply


def _fields_of(value: object, base: type[Request | Reply]) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(base)}


def _exchanges(turns: list[Turn]) -> list[list[Turn]]:
    """Group each user turn with the turns that answer it."""
    exchanges: list[list[Turn]] = []
    for turn in turns:
        if turn.role == "user" or not exchanges:
            exchanges.append([])
        exchanges[-1].append(turn)
    return exchanges


def _siblings(execution: Execution) -> Iterator[Agent]:
    """The network's other members that have guards, and that have already answered or are enabled."""
    around = {type(agent) for agent in execution.agents}
    for member in members_of(type(execution.agent), set()):
        if member not in around and any(map(member.overrides, HOOKS)):
            agent = member()
            if any(each.agent == agent.name for each in execution.history.messages) or agent.is_enabled(execution.ctx):
                yield agent


def members_of(agent: type[Agent], seen: set[type[Agent]]) -> Iterator[type[Agent]]:
    """Yield a network's members recursively, innermost first."""
    for member in agent.agents if issubclass(agent, Network) else ():
        if member not in seen:
            seen.add(member)
            yield from members_of(member, seen)
            yield member
