"""The one way up the layers, for public names that live low and act high. Imports wait for first use."""

from types import ModuleType
from typing import Any


def actions() -> ModuleType:
    from agentenkit import actions

    return actions


def inline() -> ModuleType:
    from agentenkit.engine import inline

    return inline


def send_event(name: str, *, key: object = "", data: Any = None, scope: str | None = None) -> bool:
    """Answer every `Wait(name, key=key)` of a scope, early or late. False if it was sent before: the first data wins.

    In a tool or hook, the default scope is that of its thread. Elsewhere it is "", that of threads with no tenant.
    """
    return bool(actions().send_event(name, key=key, data=data, scope=scope))
