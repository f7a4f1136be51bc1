"""Hooks that only observe a run. Their exceptions are logged and do not affect it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from django.dispatch import receiver

from agentenkit import signals
from agentenkit.context.run_context import Context
from agentenkit.db.routers import on_primary
from agentenkit.definitions.agents import Agent
from agentenkit.models import Run, Thread
from agentenkit.telemetry import logs

logger = logging.getLogger(__name__)


@contextmanager
def logging_errors(agent: Agent, hook: str) -> Iterator[None]:
    try:
        yield
    except Exception:
        logger.exception("%s.%s failed.", type(agent).__name__, hook)


@receiver(signals.run_ended)
@on_primary()
def call_on_run_end(run: Run, **kwargs: object) -> None:
    """Called once for each run, in whichever process committed the transition that ended it."""
    if run.definition and run.definition.overrides("on_run_end"):
        agent = run.definition()
        with logs.about(run.pk, run.root_id), logging_errors(agent, "on_run_end"):
            thread = Thread.objects.filter(pk=run.thread_id).first()
            ctx = Context.after(run, thread or run.thread)
            # The row may be gone, so it could not be read again.
            ctx.run.thread = ctx.thread
            with agent.around_step(ctx):
                agent.on_run_end(ctx)
            for name, value, durable in ctx.emitted if thread else ():
                ctx.thread.emit(name, value, durable=durable)
