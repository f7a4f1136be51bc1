"""Imports from a higher layer, on first use, for methods such as `run.stop()` and `Agent.enqueue()`."""

from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any

from django.utils.functional import SimpleLazyObject

from agentenkit.compat.django import test_case_blocks

actions: Any = SimpleLazyObject(lambda: import_module("agentenkit.actions"))
inline: Any = SimpleLazyObject(lambda: import_module("agentenkit.engine.inline"))


def agent_class(name: str) -> Any:
    """None if no agent has that name any more."""
    from agentenkit.definitions.agents import registry

    return registry.get(name)


def signals_in_test_case() -> AbstractContextManager[None]:
    """A `TestCase` never commits, so there the test kit sends the signals that a commit would."""
    if not ((blocks := test_case_blocks()) and all(blocks)):
        return nullcontext()
    from agentenkit.testing.commits import sending_signals

    return sending_signals()
