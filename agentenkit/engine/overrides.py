"""Instructions and models that take the place of an agent's own for one run."""

import re
import secrets
from collections.abc import Mapping
from copy import copy
from typing import Any

from agentenkit import signals
from agentenkit.context.run_context import Context
from agentenkit.definitions.agents import Agent, registry
from agentenkit.engine.guards import members_of
from agentenkit.models import Run

# They mark where `get_instructions` has put `self.instructions`. Random, since it may also put in a user's text.
START, END = str(secrets.randbits(128)), str(secrets.randbits(128))
MARKED = re.compile(f"{START}.*?(?:{END}|$)", re.DOTALL)


def choose(run: Run) -> dict[str, Any]:
    """The fields to store on a run that starts. The overrides that it already has come before a receiver's."""
    if not signals.choose_overrides.receivers or (agent := registry.get(run.agent)) is None:
        return {}
    names = {each.name for each in (agent, *members_of(agent, set()))} - run.overrides.keys()
    overrides, versions = dict(run.overrides), dict(run.versions)
    answers: list[tuple[Any, Any]] = signals.choose_overrides.send(agent, run=run, names=names) if names else []
    for _receiver, chosen in answers:
        for name, override in (chosen or {}).items():
            if name not in overrides:
                overrides[name] = {key: override[key] for key in ("instructions", "model") if key in override}
                versions[name] = override["version"]
    return {} if overrides == run.overrides else {"overrides": overrides, "versions": versions}


def instructions_of(agent: Agent, ctx: Context) -> str:
    """The hook never gets an override's text, since it may use `self.instructions` as a format string or template."""
    text = ctx.overrides.get(agent.name, {}).get("instructions")
    if text is None:
        return str(agent.get_instructions(ctx))
    marked = copy(agent)
    vars(marked)["instructions"] = f"{START}{agent.instructions}{END}"
    first, *rest = MARKED.split(str(marked.get_instructions(ctx)))
    return str(text.join([first, *rest]) if rest else f"{first}\n\n{text}".strip())


def model_of(agent: Agent, ctx: Context) -> str | Mapping[str, Any]:
    """A tenant's own model and a client's choice come before an override."""
    own = agent.get_model(ctx)
    alias = ctx.overrides.get(agent.name, {}).get("model")
    if not alias or isinstance(own, Mapping) or (ctx.run.model and ctx.run.agent == agent.name):
        return own
    return str(alias)
