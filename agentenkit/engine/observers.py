"""Hooks that only watch. One that fails is logged, and harms nothing."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from django.dispatch import receiver

from agentenkit import signals
from agentenkit.context.run_context import Context
from agentenkit.db.routers import on_primary
from agentenkit.definitions.agents import Agent
from agentenkit.models import Event, Run, Thread
from agentenkit.telemetry import logs

logger = logging.getLogger(__name__)


@contextmanager
def logging_errors(agent: Agent, hook: str) -> Iterator[None]:
    try:
        yield
    except Exception:
        logger.exception("%s.%s failed.", type(agent).__name__, hook)


def tell(agents: Sequence[Agent], ctx: Context, events: Sequence[Event]) -> None:
    for agent in agents:
        for event in events if agent.overrides("on_event") else ():
            with logging_errors(agent, "on_event"):
                agent.on_event(ctx, event)


@receiver(signals.run_ended)
@on_primary()
def end_of_run(run: Run, **kwargs: object) -> None:
    """A run ends in exactly one transition, so this is called once, wherever that was made."""
    if run.definition and run.definition.overrides("on_run_end"):
        agent = run.definition()
        with logs.about(run.pk, run.root_id), logging_errors(agent, "on_run_end"):
            thread = Thread.objects.filter(pk=run.thread_id).first()
            ctx = Context.of(run, thread or run.thread)
            with agent.around_step(ctx):
                agent.on_run_end(ctx)
            for name, value, durable in ctx.emitted if thread else ():
                ctx.thread.emit(name, value, durable=durable)
