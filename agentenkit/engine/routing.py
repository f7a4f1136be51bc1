"""Chooses the next agent in a network. Each decision is stored as a step, from which a run's position is rebuilt."""

from dataclasses import dataclass, field, replace
from functools import partial

from django.utils.translation import gettext as _

from agentenkit.conf import ModelConfig
from agentenkit.definitions.agents import Agent, ModelChooses, Network
from agentenkit.definitions.context import TurnResult
from agentenkit.engine import compaction, fault_points
from agentenkit.engine.exceptions import EmptyReply, Failure
from agentenkit.engine.execution import Execution, get_agent
from agentenkit.engine.guards import Guards, members_of
from agentenkit.engine.history import is_empty, marked_text
from agentenkit.engine.model_calls import ModelCall
from agentenkit.engine.notes import tagged_history
from agentenkit.engine.overrides import instructions_of
from agentenkit.llm.types import Reply, Request, ToolSpec, Turn
from agentenkit.models import Message, Pause, Step
from agentenkit.parts import Call, Text, text_of
from agentenkit.transitions import steps
from agentenkit.utils import loose_json

DONE = ToolSpec("done", "The user's last message has been dealt with.", {"type": "object", "properties": {}})
INSTRUCTIONS = """You route a conversation between agents, and never answer it yourself.
Call select_agent with the agent that should act next. If an agent has already answered the user's last message, or has
asked the user something, call done.

The agents:
{agents}"""


@dataclass
class Frame:
    network: Network
    agents_run: list[str] = field(default_factory=list)
    # Counts only this run's turns, so that a retry starts again from zero.
    turns: int = 0


class NetworkPosition:
    def __init__(self, execution: Execution) -> None:
        self.execution = execution
        root, run = execution.agent, execution.run
        # The networks that have not ended, outermost first.
        self.frames = [Frame(root)] if isinstance(root, Network) else []
        self.agent: Agent | None = None if self.frames else root
        # The `seq` after which the current agent's turn began.
        self.since = run.turn_seq
        if self.frames:
            turn = Step.objects.filter(run__thread=run.thread_id, run__parent_call=run.parent_call_id)
            decided = turn.filter(kind=Step.Kind.ROUTE, status=Step.Status.DONE, seq__gt=run.turn_seq)
            for step in decided.order_by("seq"):
                self._apply(step)
        self._set_agents()

    def _apply(self, step: Step) -> None:
        self._end_turn()
        self.since = step.seq
        if not step.decision:
            ended = self.frames.pop()
            if self.frames:
                self.frames[-1].agents_run.append(ended.network.name)
            return
        self.frames[-1].turns += step.run_id == self.execution.run.pk
        chosen = get_agent(step.decision)
        if isinstance(chosen, Network):
            self.frames.append(Frame(chosen))
        else:
            self.agent = chosen

    def _end_turn(self) -> None:
        if self.agent and self.frames:
            self.frames[-1].agents_run.append(self.agent.name)
            self.agent = None

    def _set_agents(self) -> None:
        execution = self.execution
        networks: list[Agent] = [frame.network for frame in self.frames]
        execution.agents = networks + ([self.agent] if self.agent else []) or [execution.agent]
        if self.frames:
            execution.ctx.agents_run = list(self.frames[-1].agents_run)
        if isinstance(execution.agent, Network):
            since = self.since if self.agent else float("inf")
            last = execution.history.last_answer(execution.run.turn_seq, before=since)
            execution.ctx.last_result = TurnResult(last.agent, marked_text(last)) if last else None

    def end(self) -> None:
        """End every network without asking it."""
        if self.frames:
            self._end_turn()
            self._set_agents()
            self.frames.clear()
            self._set_agents()

    def route(self) -> None:
        """End the current agent's turn, if any, and let the innermost network choose the next agent."""
        self._end_turn()
        self._set_agents()
        execution, frame = self.execution, self.frames[-1]
        network, model_call = frame.network, None
        with execution.around_step():
            chosen = network.route(execution.ctx)
            if chosen is ModelChooses:
                model_call, chosen = self._ask_model(frame)
        step = model_call.step if model_call else Step(run=execution.run, kind=Step.Kind.ROUTE, agent=network.name)
        try:
            self._check(frame, chosen, model_call.reply if model_call else None)
        except Failure as failure:
            if model_call:
                model_call.fail(execution, failure.message)
            raise
        end_step = model_call.end if model_call else partial(steps.record_decision, step=step)
        execution.commit_step(partial(end_step, decision=chosen.name if chosen else ""))
        self._apply(step)
        self._set_agents()
        fault_points.point("routed", execution.run)

    def _check(self, frame: Frame, chosen: type[Agent] | None, reply: Reply | None) -> None:
        network = frame.network
        if reply and reply.truncated and not any(isinstance(part, Call) for part in reply.parts):
            raise EmptyReply(truncated=True)
        # Fail before storing the decision, so that a retry asks the same agent again.
        if chosen is None and len(self.frames) == 1 and not network.output_model and self._last_answer_is_empty():
            raise EmptyReply
        if chosen is not None and chosen not in network.agents:
            detail = f"{type(network).__name__}.route returned {chosen!r}, which is not among its agents."
            raise Failure("routing", _("The assistant could not decide who should answer."), detail)
        if chosen is not None and frame.turns >= network.max_turns:
            raise Failure("max_turns", _("The assistant reached its limit of %s turns.") % network.max_turns)

    def _last_answer_is_empty(self) -> bool:
        last = self.execution.history.last_answer(self.execution.run.turn_seq)
        return last is not None and is_empty(last.content) and not get_agent(last.agent).allow_empty

    def _ask_model(self, frame: Frame) -> tuple[ModelCall | None, type[Agent] | None]:
        execution, network = self.execution, frame.network
        enabled = [agent for agent in network.agents if agent().is_enabled(execution.ctx)]
        agents = {agent.name: agent for agent in enabled if not execution.is_paused(Pause.Kind.AGENT, agent.name)}
        if not agents and not frame.agents_run:
            raise Failure("disabled", _("This assistant is not available right now."))
        if not agents:
            return None, None
        listing = "\n".join(f"- {name}: {agent.description}" for name, agent in agents.items())
        own_instructions, guards = instructions_of(network, execution.ctx), Guards(execution, "route")
        schema = {"type": "object", "properties": {"name": {"type": "string", "enum": [*agents]}}, "required": ["name"]}
        tools = [ToolSpec("select_agent", "Give the next turn to an agent.", schema), DONE]

        def request_for(model: ModelConfig) -> Request:
            request = guards.before_model(Request(model, own_instructions, _history(execution, guards, frame)))
            instructions = f"{request.instructions}\n\n{INSTRUCTIONS.format(agents=listing)}".strip()
            return replace(request, instructions=instructions, tools=tools)

        model_call = compaction.call_with_compaction(execution, Step.Kind.ROUTE, request_for)
        # If no agent has run yet and the model chose none, use the first, so that the user gets an answer.
        return model_call, agents.get(_choice(model_call), None if frame.agents_run else next(iter(agents.values())))


def _history(execution: Execution, guards: Guards, frame: Frame) -> list[Turn]:
    """Each agent's turn is followed by the note that the router got then, so that the provider's cache holds."""
    members = {each.name: member for member in frame.network.agents for each in members_of(member, set())}
    members |= {member.name: member for member in frame.network.agents}
    acted: list[str] = []

    def tag(message: Message, turns: list[Turn]) -> list[Turn]:
        member = members.get(message.agent)
        if message.role == Message.Role.USER:
            acted.clear()
        elif member and message.role == Message.Role.ASSISTANT and not execution.history.calls[message.pk]:
            if not (issubclass(member, Network) and acted[-1:] == [member.name]):
                acted.append(member.name)
            return [*turns[:-1], *(replace(turn, context={"acted": ", ".join(acted)}) for turn in turns[-1:])]
        return turns

    def note(names: str | None) -> list[Turn]:
        return [Turn("user", [Text(f"[These agents have acted: {names}. Route.]")])] if names else []

    turns = tagged_history(execution, guards, tag)
    earlier = [each for turn in turns[:-1] for each in (turn, *note(turn.context.get("acted")))]
    return earlier + turns[-1:] + note(", ".join(frame.agents_run))


def _choice(model_call: ModelCall) -> str:
    for part in model_call.reply.parts:
        if isinstance(part, Call):
            try:
                return str(loose_json.find(part.arguments)["name"]) if "select_agent" in part.name else ""
            except (ValueError, RecursionError, LookupError, TypeError):
                return ""
    return text_of(model_call.reply.parts).strip()
