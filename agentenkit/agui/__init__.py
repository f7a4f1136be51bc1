"""AG-UI in both directions: `urls` serves our agents, and `RemoteAgent` uses someone else's."""

from importlib.util import find_spec

if not find_spec("ag_ui"):
    raise ImportError('agentenkit.agui needs its extra. Run: pip install "agentenkit[agui]"')

from agentenkit.agui.client.agent import RemoteAgent

__all__ = ["RemoteAgent"]
