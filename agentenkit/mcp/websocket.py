"""MCP over a WebSocket, which the mcp package has dropped: the subprotocol "mcp", and one JSON-RPC message a frame."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

import aiohttp
import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter
from pydantic import ValidationError

from agentenkit.compat.mcp import MAX_MESSAGE_BYTES

Incoming = SessionMessage | Exception
Streams = tuple[ObjectReceiveStream[Incoming], ObjectSendStream[SessionMessage]]


@asynccontextmanager
async def websocket_client(url: str, headers: Mapping[str, str]) -> AsyncIterator[Streams]:
    arrived, incoming = anyio.create_memory_object_stream[Incoming]()
    outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()
    with arrived, incoming, outgoing, to_send:
        async with (
            aiohttp.ClientSession(middlewares=[_refuse_redirects]) as session,
            session.ws_connect(url, protocols=["mcp"], headers=headers, max_msg_size=MAX_MESSAGE_BYTES) as socket,
            anyio.create_task_group() as tasks,
        ):
            tasks.start_soon(_read, socket, arrived)
            tasks.start_soon(_write, socket, to_send)
            yield incoming, outgoing
            tasks.cancel_scope.cancel()


async def _refuse_redirects(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """aiohttp would take the user's headers along to another host."""
    response = await send(request)
    if 300 <= response.status < 400:
        response.close()
        raise aiohttp.ClientResponseError(response.request_info, (), status=response.status)
    return response


async def _read(socket: aiohttp.ClientWebSocketResponse, arrived: ObjectSendStream[Incoming]) -> None:
    async with arrived:
        with suppress(anyio.BrokenResourceError):
            async for frame in socket:
                if frame.type is aiohttp.WSMsgType.ERROR:
                    return
                await arrived.send(_parse(frame.data))


def _parse(data: str | bytes) -> Incoming:
    try:
        return SessionMessage(jsonrpc_message_adapter.validate_json(data, by_name=False))
    except ValidationError as error:
        return error


async def _write(socket: aiohttp.ClientWebSocketResponse, to_send: ObjectReceiveStream[SessionMessage]) -> None:
    async for each in to_send:
        await socket.send_str(each.message.model_dump_json(by_alias=True, exclude_unset=True))
