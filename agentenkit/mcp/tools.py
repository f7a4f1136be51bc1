"""Wraps a server's tools as `Tool`s. They run on a worker's thread, and hand only plain data to the event loop."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from django.utils.translation import gettext as _
from mcp import MCPError, types

from agentenkit.definitions.context import RunContext
from agentenkit.definitions.tools import Tool
from agentenkit.errors import Refused, ToolError
from agentenkit.mcp import names, results
from agentenkit.mcp.connections import CLOSE_SECONDS
from agentenkit.mcp.endpoints import Endpoint, NotSent
from agentenkit.mcp.listings import ListedTool, problems_in
from agentenkit.mcp.pool import pool
from agentenkit.models.tool_call import LABEL_CHARS
from agentenkit.utils import values
from agentenkit.utils.background import submit

if TYPE_CHECKING:
    from agentenkit.mcp.servers import MCPServer

logger = logging.getLogger(__name__)

SOURCE = "mcp"
# OpenAI refuses a request with more than 128 tools.
MAX_OFFERED = 100
MAX_PROBLEMS = 10


@dataclass(frozen=True, kw_only=True, eq=False)
class MCPTool(Tool):
    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        fields: dict[str, list[str]] = {}
        for problem in islice(problems_in(arguments, self.schema), MAX_PROBLEMS):
            fields.setdefault(str(problem.path[0]) if problem.path else "", []).append(problem.message[-300:])
        if fields:
            found = [f"{name}: {problem}" if name else problem for name in fields for problem in fields[name]]
            raise Refused("; ".join(found), reason="invalid", fields=fields)
        return arguments

    def invoke(self, ctx: RunContext, arguments: dict[str, Any]) -> Any:
        # Not `takes_context`: it cannot touch the state, so it need not take turns with other tools.
        return self.function(self.validate(arguments), ctx.progress)


def tools_of(server: "MCPServer", endpoint: Endpoint) -> list[Tool]:
    try:
        listed = submit(_list(endpoint, server.connect_timeout)).result()
    except NotSent:
        return []
    allowed = [each for each in listed if server.allows(each.tool.name) and not each.needs_task]
    if len(allowed) > MAX_OFFERED:
        logger.warning(
            "Only %s tools of the MCP server %s are offered. Choose with allow=.", MAX_OFFERED, endpoint.name
        )
    return [
        MCPTool(
            name=names.of_tool(endpoint.name, each.tool.name),
            label=_title(each.tool),
            description=each.description,
            schema=each.schema,
            function=partial(_run, server, endpoint, each.tool.name),
            guarantee="idempotent" if server.may_repeat(each.tool.name) else "plain",
            permission=server.permission,
            approval=server.approval_of(each.tool.name),
            approval_timeout=server.approval_timeout,
            # Longer than the connection's own timeouts, which know whether the call was sent.
            timeout=2 * server.connect_timeout + server.timeout + CLOSE_SECONDS,
            source=SOURCE,
        )
        for each in allowed[:MAX_OFFERED]
        if each.schema is not None
    ]


def _title(tool: types.Tool) -> str:
    """Without invisible characters, which could disguise it on an approval's card."""
    title = tool.title or (tool.annotations and tool.annotations.title) or ""
    return "".join(filter(str.isprintable, " ".join(title[:LABEL_CHARS].split())))


def _run(
    server: "MCPServer", endpoint: Endpoint, name: str, arguments: dict[str, Any], progress: Callable[[str], None]
) -> Any:
    async def call() -> types.CallToolResult | types.InputRequiredResult:
        connection = pool().get(endpoint, server.connect_timeout)
        return await connection.call(name, arguments, progress, server.connect_timeout, server.timeout)

    try:
        try:
            result = submit(call()).result()
        except NotSent:
            # A kept connection may be stale, as when the server has restarted and forgotten its session.
            result = submit(call()).result()
    except NotSent:
        raise ToolError(_("The tool's server is unavailable. The tool did not run.")) from None
    except MCPError as refusal:
        details = "" if refusal.data is None else values.dumps(refusal.data)
        raise ToolError(f"{refusal.message}\n{details}".strip() or _("The tool failed.")) from None
    if isinstance(result, types.InputRequiredResult):
        raise ToolError(_("The tool's server asked for input that this site cannot give."))
    return results.value_of(result)


async def _list(endpoint: Endpoint, connect_timeout: float) -> list[ListedTool]:
    return await pool().get(endpoint, connect_timeout).tools(connect_timeout)
