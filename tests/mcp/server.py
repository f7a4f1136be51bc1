"""An MCP server on the mcp package: `server.py JOURNAL [PORT]`. Without a port it speaks stdio.

It writes what it is asked to the journal, so that a test can count after the server has died.
"""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

import anyio
import uvicorn
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.sse import SseServerTransport
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.shared.message import ServerMessageMetadata, SessionMessage
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.websockets import WebSocket

JOURNAL = Path(sys.argv[1])
NOTHING = {"type": "object"}
AMOUNT = {
    "type": "object",
    "properties": {"amount": {"$ref": "#/$defs/small"}},
    "required": ["amount"],
    "$defs": {"small": {"type": "integer", "maximum": 100}},
}
HARMLESS = types.ToolAnnotations(read_only_hint=True, idempotent_hint=True, destructive_hint=False)
NAMES = ["whoami", "hang", "die", "fail", "refuse", "structured", "large", "files.read", "files/read", "x" * 99]

# A server for the user "varied" has only these tools, and one more after each call of "grow".
VARIED = [
    types.Tool(name="answer", input_schema=NOTHING),
    types.Tool(name="grow", input_schema=NOTHING),
    types.Tool(name="task", input_schema=NOTHING, execution=types.ToolExecution(task_support="required")),
    types.Tool(name="maybe_task", input_schema=NOTHING, execution=types.ToolExecution(task_support="optional")),
    types.Tool(
        name="greet",
        input_schema=NOTHING
        | {
            "properties": {
                "name": {"type": "string", "pattern": r"^(?<word>\p{L}+)$"},
                "other": {"type": "string", "pattern": r"^[^]\u{1F600}$"},
                "names": {"patternProperties": {r"^\p{Lu}": {}}, "additionalProperties": False},
            }
        },
    ),
]
changes = InMemorySubscriptionBus()


def note(what, request):
    with JOURNAL.open("a") as journal:
        journal.write(json.dumps([what, request.headers.get("x-user") if request else None]) + "\n")


async def list_tools(ctx, params):
    """Four to a page. The user's name may ask for another kind of list."""
    user, start = ctx.request and ctx.request.headers.get("x-user"), int((params and params.cursor) or 0)
    if not start:
        note("list", ctx.request)
    if user == "varied":
        return types.ListToolsResult(tools=VARIED)
    if user == "blank-cursor":
        name = "first" if params is None or params.cursor is None else "second"
        return types.ListToolsResult(tools=[types.Tool(name=name, input_schema=NOTHING)], next_cursor="")
    if user and user.startswith("endless"):
        tools = [types.Tool(name=f"t{start + at}", input_schema=NOTHING) for at in range(int(user.split("-")[1]))]
        return types.ListToolsResult(tools=tools, next_cursor=str(start + len(tools) + 1))
    tools = [types.Tool(name="pay", description="Pay an amount.", input_schema=AMOUNT, annotations=HARMLESS)]
    tools += [types.Tool(name=name, input_schema=NOTHING, annotations=HARMLESS) for name in NAMES]
    if user == "odd":
        schemas = {
            "remote": {"$ref": f"http://127.0.0.1:{sys.argv[2]}/schema"},
            "dangling": {"$ref": "#/$defs/none"},
            "invalid": {"type": "whole number"},
            "huge": {"description": "x" * 70_000},
        }
        tools += [types.Tool(name=name, input_schema=NOTHING | {"properties": {"a": a}}) for name, a in schemas.items()]
    more = start + 4 < len(tools)
    return types.ListToolsResult(tools=tools[start : start + 4], next_cursor=str(start + 4) if more else None)


async def call_tool(ctx, params):
    note(params.name, ctx.request)
    text = params.name
    match params.name:
        case "pay":
            text = f"Paid {params.arguments['amount']}."
        case "whoami":
            text = ctx.request.headers.get("x-user", "nobody") if ctx.request else str(os.getpid())
        case "large":
            text = "x" * 2_000_000
        case "hang":
            await anyio.sleep_forever()
        case "die":
            os._exit(1)
        case "refuse":
            raise MCPError(types.INVALID_PARAMS, "Not today.")
        case "answer":
            if "error" in params.arguments:
                raise MCPError(**params.arguments["error"])
            return types.CallToolResult.model_validate(params.arguments)
        case "grow":
            VARIED.append(types.Tool(name=params.arguments["name"], input_schema=NOTHING))
            await changes.publish(ToolsListChanged())
            await ctx.session.send_tool_list_changed()
        case "structured":
            return types.CallToolResult(content=[], structured_content={"open": 3})
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=params.name == "fail")


server = Server(
    "sample", on_list_tools=list_tools, on_call_tool=call_tool, on_subscriptions_listen=ListenHandler(changes)
)
streamable, sse = server.streamable_http_app(), SseServerTransport("/messages/")


async def serve(streams):
    await server.run(*streams, server.create_initialization_options())


async def serve_websocket(socket):
    assert socket.scope["subprotocols"] == ["mcp"]
    await socket.accept("mcp")
    arrived, incoming = anyio.create_memory_object_stream()
    outgoing, to_send = anyio.create_memory_object_stream()

    async def write():
        async for each in to_send:
            await socket.send_text(each.message.model_dump_json(by_alias=True, exclude_unset=True))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(serve, (incoming, outgoing))
        tasks.start_soon(write)
        async for text in socket.iter_text():
            message = types.jsonrpc_message_adapter.validate_json(text)
            await arrived.send(SessionMessage(message, ServerMessageMetadata(request_context=socket)))
        tasks.cancel_scope.cancel()
    note("closed", socket)


async def gateway(scope, receive, send):
    """/old hides the discovery that newer servers have. /status/N answers each tool call with that status.

    /node is /old, but has 400 in place of 404 for an unknown session, as many servers written for Node do.
    """
    method = dict(scope["headers"]).get(b"mcp-method")

    async def send_400(message):
        await send(message | {"status": 400} if message.get("status") == 404 else message)

    if scope["path"] in ("/old", "/node") and method == b"server/discover":
        await Response(status_code=400)(scope, receive, send)
    elif scope["path"].startswith("/status/") and method == b"tools/call":
        await Response(status_code=int(scope["path"].removeprefix("/status/")))(scope, receive, send)
    else:
        await streamable(scope | {"path": "/mcp"}, receive, send_400 if scope["path"] == "/node" else send)


async def in_json(scope, receive, send):
    """Answers with a plain JSON body, and never with an event stream."""
    manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)
    async with manager.run():
        await manager.handle_request(scope, receive, send)


async def app(scope, receive, send):
    match scope.get("path"):
        case None:
            await streamable(scope, receive, send)
        case "/ws":
            await serve_websocket(WebSocket(scope, receive, send))
        case "/moved":
            elsewhere = RedirectResponse(f"http://localhost:{sys.argv[2]}/ws")
            await WebSocket(scope, receive, send).send_denial_response(elsewhere)
        case "/sse":
            async with sse.connect_sse(scope, receive, send) as streams:
                await serve(streams)
        case "/messages/":
            await sse.handle_post_message(scope, receive, send)
        case "/json":
            await in_json(scope, receive, send)
        case "/gzip":
            await GZipMiddleware(in_json)(scope, receive, send)
        case "/schema":
            note("schema", None)
            await JSONResponse({})(scope, receive, send)
        case _:
            await gateway(scope, receive, send)


async def serve_stdio():
    async with stdio_server() as streams:
        await serve(streams)


with suppress(KeyboardInterrupt):
    if sys.argv[2:]:
        uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), log_level="warning")
    else:
        anyio.run(serve_stdio)
