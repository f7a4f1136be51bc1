"""The agents around a step, outermost first. Their tenant and their model hold for the agents within."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from agentenkit.context.run_context import Context
from agentenkit.db.querysets import copy_row
from agentenkit.definitions.agents import Agent, Network, registry
from agentenkit.models import Run, Thread, ToolCall

Lineage = list[tuple[Agent, Context]]


def above(run: Run, thread: Thread) -> Lineage:
    """Those of the runs that a subagent's run is within."""
    if run.parent_call_id is None:
        return []
    return of_call(ToolCall.objects.select_related("run").get(pk=run.parent_call_id), thread)


def of_call(call: ToolCall, thread: Thread) -> Lineage:
    """Ends with the agent that made the call. Raises `LookupError` if the code has lost one of them."""
    ctx, caller = Context.of(copy_row(call.run), copy_row(thread)), registry[call.agent]
    path = _path(registry[call.run.agent], caller, set()) or [registry[call.run.agent], caller]
    return above(call.run, thread) + [(agent(), ctx) for agent in path]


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
