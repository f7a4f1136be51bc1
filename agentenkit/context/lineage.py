"""The agents that enclose a step, outermost first. Inner agents inherit their `around_step` and their model."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from agentenkit.context.run_context import Context
from agentenkit.definitions.agents import Agent, Network, registry
from agentenkit.models import Run, Thread, ToolCall

Lineage = list[tuple[Agent, Context]]


def ancestors(run: Run, thread: Thread) -> Lineage:
    """The agents of a subagent's parent runs."""
    if run.parent_call_id is None:
        return []
    return for_call(ToolCall.objects.select_related("run").get(pk=run.parent_call_id), thread)


def for_call(call: ToolCall, thread: Thread) -> Lineage:
    """The list ends with the agent that made the call. Raises `LookupError` if one is no longer registered."""
    ctx, caller = Context.of(call.run, thread), registry[call.agent]
    path = _path(registry[call.run.agent], caller, set()) or [registry[call.run.agent], caller]
    return ancestors(call.run, thread) + [(agent(), ctx) for agent in path]


def _path(start: type[Agent], end: type[Agent], seen: set[type[Agent]]) -> list[type[Agent]]:
    if start is end:
        return [start]
    seen.add(start)
    members = [each for each in start.agents if each not in seen] if issubclass(start, Network) else []
    return next(([start, *rest] for member in members if (rest := _path(member, end, seen))), [])


@contextmanager
def around_step(lineage: Iterable[tuple[Agent, Context]]) -> Iterator[None]:
    with ExitStack() as stack:
        for agent, ctx in lineage:
            stack.enter_context(agent.around_step(ctx))
        yield
