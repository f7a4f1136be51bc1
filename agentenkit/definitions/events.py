from typing import Any

from agentenkit.utils import lazy_imports


def send_event(name: str, *, key: object = "", data: Any = None, scope: str | None = None) -> bool:
    """Answer every `Wait(name, key=key)` of a scope, early or late. False if it was sent before: the first data wins.

    In a tool or hook, the default scope is that of its thread. Elsewhere it is "", that of threads with no tenant.
    """
    return bool(lazy_imports.actions.send_event(name, key=key, data=data, scope=scope))
