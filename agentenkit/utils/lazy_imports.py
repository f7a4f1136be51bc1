"""Imports from a higher layer, on first use, for methods such as `run.stop()` and `Agent.enqueue()`."""

from types import ModuleType
from typing import Any


def actions() -> ModuleType:
    from agentenkit import actions

    return actions


def inline() -> ModuleType:
    from agentenkit.engine import inline

    return inline


def agent_class(name: str) -> Any:
    """None if no agent has that name any more."""
    from agentenkit.definitions.agents import registry

    return registry.get(name)
