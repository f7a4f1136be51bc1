"""Passes each request and reply through the hooks of the agents around it, innermost first."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from agentenkit.context.run_context import Context
from agentenkit.definitions.agents import Agent, Network
from agentenkit.engine.execution import Execution
from agentenkit.engine.history import shortened
from agentenkit.llm.types import Reply, Request, Turn

# "answer" is the agent's own or its network's member's, and "subagent" is an answer as a parent's guard sees it.
Kind = Literal["answer", "subagent", "route", "summary", "title"]

HOOKS = ("get_history", "before_model", "after_model")
# Follows instructions that a guard may edit but not replace. If it is gone afterwards, the guard replaced them.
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
    # A network's member that is not around the request, but shares the conversation in it.
    bystander: bool = False

    def around_hook(self) -> AbstractContextManager[object]:
        """The caller has entered the `around_step` of all but the bystanders."""
        return self.agent.around_step(self.ctx) if self.bystander else nullcontext()

    def get_history(self, turns: list[Turn]) -> list[Turn]:
        """A bystander filters one exchange at a time, so that its window on the last turns does not bind the others."""
        pieces = _exchanges(turns) if self.bystander else [turns]
        with self.around_hook():
            return [turn for piece in pieces for turn in self.agent.get_history(self.ctx, piece)]

    def before_model(self, request: Request) -> Request:
        """A guard may have been written for its agent's answers alone, so only there may it change everything."""
        given = GuardedRequest(**_fields_of(request, Request), kind=self.kind)
        if self.kind == "answer":
            return self.agent.before_model(self.ctx, given) or given
        given.instructions += END_OF_INSTRUCTIONS
        given.tools, given.options = list(given.tools), dict(given.options)
        with self.around_hook():
            changed = self.agent.before_model(self.ctx, given) or given
        request = replace(request, turns=changed.turns)
        if not self.bystander:
            request.model = changed.model
            if END_OF_INSTRUCTIONS in changed.instructions:
                request.instructions = changed.instructions.replace(END_OF_INSTRUCTIONS, "")
        return request

    def after_model(self, reply: Reply) -> Reply:
        given = GuardedReply(**_fields_of(reply, Reply), kind=self.kind)
        given.parts = list(given.parts)
        with self.around_hook():
            changed = self.agent.after_model(self.ctx, given) or given
        # A guard that builds a new `Reply` seldom copies these.
        truncated, provider = reply.truncated or changed.truncated, changed.provider or reply.provider
        return replace(changed, truncated=truncated, provider=provider)


class Guards:
    """Those of one request and its reply. Make and use it inside `claim.around_step()`."""

    def __init__(self, execution: Execution, kind: Kind) -> None:
        self.kind = kind
        # Only answers commit what guards do to the state.
        ctx = execution.ctx if kind == "answer" else execution.ctx.branch()
        guards = [] if kind == "answer" else [Guard(each, ctx, kind, bystander=True) for each in _bystanders(execution)]
        guards += [Guard(agent, ctx, kind) for agent in reversed(execution.agents)]
        guards += [Guard(*parent, "subagent" if kind == "answer" else kind) for parent in reversed(execution.above)]
        self._guards = {hook: [each for each in guards if each.agent.overrides(hook)] for hook in HOOKS}

    @property
    def allow_streaming(self) -> bool:
        """`after_model` cannot take back what was shown, so only its own agent can waive it."""
        return all(guard.agent.stream for guard in self._guards["after_model"])

    def get_history(self, turns: list[Turn]) -> list[Turn]:
        """Gives a copy, which hooks may change."""
        if self._guards["get_history"] or self._guards["before_model"]:
            turns = [replace(turn, parts=list(turn.parts)) for turn in turns]
        for guard in self._guards["get_history"]:
            turns = guard.get_history(turns)
        return turns

    def before_model(self, request: Request) -> Request:
        """Long results are shortened last, since a scrubber may not recognise half of a secret."""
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
    """Each user turn with the turns that answer it."""
    exchanges: list[list[Turn]] = []
    for turn in turns:
        if turn.role == "user" or not exchanges:
            exchanges.append([])
        exchanges[-1].append(turn)
    return exchanges


def _bystanders(execution: Execution) -> Iterator[Agent]:
    """The members with guards that have answered in the conversation, or that may."""
    around = {type(agent) for agent in execution.agents}
    for member in _members(type(execution.agent), set()):
        if member not in around and any(map(member.overrides, HOOKS)):
            agent = member()
            if any(each.agent == agent.name for each in execution.history.messages) or agent.is_enabled(execution.ctx):
                yield agent


def _members(agent: type[Agent], seen: set[type[Agent]]) -> Iterator[type[Agent]]:
    """At any depth, each after its own members."""
    for member in agent.agents if issubclass(agent, Network) else ():
        if member not in seen:
            seen.add(member)
            yield from _members(member, seen)
            yield member
