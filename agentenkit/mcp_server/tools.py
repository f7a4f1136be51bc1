"""Describes an agent's tools, `ask` and `check` to a client."""

from typing import Any

from mcp import types
from pydantic import BaseModel, ConfigDict, Field

from agentenkit.context.available_tools import subagent_tool
from agentenkit.definitions.agents import Agent, registry
from agentenkit.definitions.tools import Tool

ASK, CHECK = "ask", "check"
# Put before the name of an agent's own tool that is called as one of those.
PREFIX = "tool_"
THREAD_ID = {"type": "string", "description": "From an earlier result, to go on with the state that it left."}
# The SDK sends this only in 2025-11-25, where the client chooses whether a call is a task.
AS_TASK = types.ToolExecution(task_support="optional")


class Ask(BaseModel):
    model_config = ConfigDict(extra="forbid")

    prompt: str = Field(description="The message, with all that the assistant needs to know.")
    thread_id: str | None = Field(None, alias="threadId", description="From an earlier answer, to go on from there.")


class Check(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: str = Field(description="From a result whose status was waiting, working or handed_over.")


def served_name(name: str) -> str:
    """A name that already looks prefixed is prefixed again, so that no two tools are served under one."""
    return PREFIX + name if _is_reserved(name) else name


def own_name(served: str) -> str:
    return served.removeprefix(PREFIX) if _is_reserved(served) else served


def _is_reserved(name: str) -> bool:
    while name.startswith(PREFIX):
        name = name.removeprefix(PREFIX)
    return name in (ASK, CHECK)


def takes_thread_id(agent: type[Agent], tool: Tool) -> bool:
    """Each call has a new thread, and so a new state, unless it names one."""
    return bool(agent.state_model) and tool.takes_context and "threadId" not in tool.schema.get("properties", ())


def listing(agent: type[Agent], tools: list[Tool]) -> list[types.Tool]:
    about = f"Send a message to the assistant “{agent.name}”, and get its answer. {agent.description}".strip()
    check = "Get the outcome of an earlier call that had not finished. Use it in place of repeating that call."
    return [
        *(_described(agent, tool) for tool in tools),
        types.Tool(name=ASK, description=about, input_schema=Ask.model_json_schema(), execution=AS_TASK),
        types.Tool(
            name=CHECK,
            description=check,
            input_schema=Check.model_json_schema(),
            annotations=types.ToolAnnotations(read_only_hint=True, idempotent_hint=True, open_world_hint=False),
        ),
    ]


def _described(agent: type[Agent], tool: Tool) -> types.Tool:
    schema: dict[str, Any] = {"type": "object", **tool.schema}
    if takes_thread_id(agent, tool):
        schema["properties"] = {**schema.get("properties", {}), "threadId": THREAD_ID}
    # A subagent's tool counts as idempotent only because it does no more than start a run.
    is_subagent = tool.name in registry and tool is subagent_tool(tool.name, str(registry[tool.name].description))
    hints = types.ToolAnnotations(
        read_only_hint=tool.read_only,
        destructive_hint=not tool.read_only,
        idempotent_hint=tool.read_only or (tool.guarantee == "idempotent" and not is_subagent),
        # An atomic tool only uses the site's database.
        open_world_hint=tool.guarantee != "atomic",
    )
    return types.Tool(
        name=served_name(tool.name),
        title=str(tool.label) or None,
        description=tool.description,
        input_schema=schema,
        annotations=hints,
        execution=AS_TASK,
    )
