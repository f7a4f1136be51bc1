"""The tools that an agent has at this moment."""

from functools import cache

from django.core.exceptions import ImproperlyConfigured

from agentenkit.conf import config
from agentenkit.context.browser_tools import page_tools
from agentenkit.context.run_context import Context
from agentenkit.definitions.agents import Agent
from agentenkit.definitions.tool_results import Delegate
from agentenkit.definitions.tools import Tool, tool


def toolbox(agent: Agent, ctx: Context) -> dict[str, Tool]:
    """By name. A tool from a toolset or a page never shadows one that the code defines."""
    defined: list[Tool] = []
    listed: list[Tool] = []
    toolsets: dict[str, object] = {}
    for item in agent.get_tools(ctx):
        if isinstance(item, Tool):
            defined.append(item)
        elif not isinstance(item, type):
            # Their tools would share names, and a call approved for one would reach the other while it is down.
            if (name := getattr(item, "name", "")) and toolsets.setdefault(name, item) is not item:
                raise ImproperlyConfigured(f"Two MCP servers or toolsets are named {name!r}.")
            listed += item.list_tools(ctx)
        elif ctx.run.depth < config().max_subagent_depth and item().is_enabled(ctx):
            defined.append(subagent_tool(item.name, str(item.description)))
    tools: dict[str, Tool] = {}
    for each in defined + listed + page_tools(agent, ctx):
        tools.setdefault(each.name, each)
    return tools


@cache
def subagent_tool(name: str, description: str) -> Tool:
    def delegate(task: str) -> Delegate:
        return Delegate(name, task)

    delegate.__doc__ = f"""{description or f"Hand a task to the agent {name}."}

Args:
    task: What to do, with all that it needs to know: it does not see this conversation.
"""
    return tool(delegate, name=name, idempotent=True)
