"""Tasks as 2025-11-25 has them. The client asks for one in its call, so they need no session."""

from collections.abc import Awaitable, Callable
from typing import Any

from mcp import Method, types
from mcp.server import ServerRequestContext
from mcp.server.context import CallNext

from agentenkit.mcp_server import tasks, tools
from agentenkit.mcp_server.outcomes import Outcome
from agentenkit.mcp_server.results import Renderer

REVISION = "2025-11-25"
CAPABILITY: dict[str, Any] = {"cancel": {}, "requests": {"tools": {"call": {}}}}
RESULT = Method("tasks/result", tasks.Params, tasks.Result)
RENAMED = {"ttlMs": "ttl", "pollIntervalMs": "pollInterval"}


def applies(ctx: ServerRequestContext[Any]) -> bool:
    return ctx.protocol_version == REVISION


async def middleware(create: Callable[..., Awaitable[Any]], ctx: ServerRequestContext[Any], call_next: CallNext) -> Any:
    """The SDK neither declares these tasks nor lets a tool's handler return one."""
    if ctx.method == "tools/call" and applies(ctx) and ctx.request_id is not None:
        params = types.CallToolRequestParams.model_validate(ctx.params or {}, by_name=False)
        if params.task is not None and params.name != tools.CHECK:
            return await create(ctx, params)
    result: Any = await call_next(ctx)
    if ctx.method == "initialize" and result["protocolVersion"] == REVISION:
        result["capabilities"]["tasks"] = CAPABILITY
    return result


def created(outcome: Outcome, renderer: Renderer) -> dict[str, Any]:
    # A task must begin as working, however quick its call was.
    task = _task(outcome, renderer) | {"status": "working", "pollInterval": tasks.POLL_MS["working"]}
    if not outcome.is_open:
        return {"task": task}
    advice = tasks.dump(renderer.result(outcome))["content"][0]["text"]
    return {"task": task, "_meta": {"io.modelcontextprotocol/model-immediate-response": advice}}


def details(outcome: Outcome, renderer: Renderer) -> tasks.Result:
    return tasks.Result.model_validate(_task(outcome, renderer))


def result(outcome: Outcome, renderer: Renderer) -> tasks.Result:
    given = tasks.dump(renderer.result(outcome))
    given["_meta"]["io.modelcontextprotocol/related-task"] = {"taskId": str(outcome.run.pk)}
    given.pop("resultType", None)
    return tasks.Result.model_validate(given)


def _task(outcome: Outcome, renderer: Renderer) -> dict[str, Any]:
    task = {RENAMED.get(name, name): value for name, value in tasks.summary(outcome, renderer).items()}
    # In this revision, a tool's error fails its task.
    return task | {"status": "failed"} if task["status"] == "completed" and outcome.is_error else task
