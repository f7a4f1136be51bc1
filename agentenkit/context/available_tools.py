"""The tools that an agent has at this moment."""

from functools import cache

from django.core.exceptions import ImproperlyConfigured

from agentenkit.conf import config
from agentenkit.context.browser_tools import page_tools
from agentenkit.context.run_context import Context
from agentenkit.definitions.agents import Agent, registry
from agentenkit.definitions.signatures import BIND_HINT, bad_tool
from agentenkit.definitions.tool_results import Delegate
from agentenkit.definitions.tools import Tool, tool


def available_tools(agent: Agent, ctx: Context) -> dict[str, Tool]:
    """Return the tools by name. A toolset's or a page's tool never overrides one defined in code."""
    defined: list[Tool] = []
    listed: list[Tool] = []
    toolsets: dict[str, object] = {}
    for item in agent.get_tools(ctx):
        if isinstance(item, Tool):
            if item.needs_self and not item.is_method_of(type(agent)):
                raise bad_tool(item.name, "is a method without an instance", BIND_HINT)
            defined.append(item.__get__(agent, type(agent)))
        elif not isinstance(item, type):
            # Their tools would share names, so if one were down, a call approved for it would go to the other.
            if (name := getattr(item, "name", "")) and toolsets.setdefault(name, item) is not item:
                raise ImproperlyConfigured(f"Two MCP servers or toolsets are named {name!r}.")
            listed += item.list_tools(ctx)
        elif ctx.run.depth < config().max_subagent_depth and item().is_enabled(ctx):
            defined.append(subagent_tool(item.name, str(item.description)))
    tools: dict[str, Tool] = {}
    for each in defined + listed + page_tools(agent, ctx):
        tools.setdefault(each.name, each)
    return tools


def subagent_of(tool: Tool) -> type[Agent] | None:
    agent = registry.get(tool.name)
    return agent if agent and tool is subagent_tool(agent.name, str(agent.description)) else None


@cache
def subagent_tool(name: str, description: str) -> Tool:
    def delegate(task: str) -> Delegate:
        return Delegate(name, task)

    delegate.__doc__ = f"""{description or f"Hand a task to the agent {name}."}

Args:
    task: What to do, with all that it needs to know: it does not see this conversation.
"""
    return tool(delegate, name=name, idempotent=True)
