"""AG-UI in both directions: `urls` serves our agents, and `RemoteAgent` uses someone else's."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if not find_spec("ag_ui"):
    raise ImportError('agentenkit.agui needs its extra. Run: pip install "agentenkit[agui]"')

if TYPE_CHECKING:
    from agentenkit.agui.client.agent import RemoteAgent

__all__ = ["RemoteAgent"]


def __getattr__(name: str) -> Any:
    # Imported late: AG-UI's models take 6 MB, and workers import this package for its URLs alone.
    if name != "RemoteAgent":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from agentenkit.agui.client.agent import RemoteAgent

    return RemoteAgent
