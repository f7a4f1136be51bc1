"""Imports from a higher layer, on first use, for methods such as `run.stop()` and `Agent.enqueue()`."""

from importlib import import_module
from typing import Any

from django.utils.functional import SimpleLazyObject

actions: Any = SimpleLazyObject(lambda: import_module("agentenkit.actions"))
inline: Any = SimpleLazyObject(lambda: import_module("agentenkit.engine.inline"))


def agent_class(name: str) -> Any:
    """None if no agent has that name any more."""
    from agentenkit.definitions.agents import registry

    return registry.get(name)
