"""Durable AI agents for Django."""

from agentenkit.definitions.agents import Agent, Network
from agentenkit.definitions.context import RunContext
from agentenkit.definitions.events import send_event
from agentenkit.definitions.policy import Policy
from agentenkit.definitions.previews import Preview
from agentenkit.definitions.tool_results import Ask, HandOver, ToolResult, Wait
from agentenkit.definitions.tools import tool
from agentenkit.errors import Refused, RunFailed, ToolError

__all__ = [
    "Agent",
    "Ask",
    "HandOver",
    "Network",
    "Policy",
    "Preview",
    "Refused",
    "RunContext",
    "RunFailed",
    "ToolError",
    "ToolResult",
    "Wait",
    "send_event",
    "tool",
]
