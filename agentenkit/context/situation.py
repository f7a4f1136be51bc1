"""Tells a model today's date and what the thread is about, where they change least often for a provider's cache."""

from agentenkit.context.run_context import Context
from agentenkit.definitions.agents import Agent
from agentenkit.llm.types import Turn
from agentenkit.parts import Text
from agentenkit.utils.values import clean_text


def instructions_with_date(agent: Agent, ctx: Context) -> str:
    """The date comes last, so what is before it is the same every day."""
    return "\n\n".join(str(part) for part in (agent.get_instructions(ctx), agent.describe_date(ctx)) if part)


def subject_turns(agent: Agent, ctx: Context) -> list[Turn]:
    """A turn and not an instruction, since a subject's text is often a user's, and guards must see it as such."""
    text = agent.describe_subject(ctx) if ctx.subject is not None else ""
    return [Turn("user", [Text(clean_text(str(text)))])] if text else []
