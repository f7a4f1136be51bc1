"""One connection to a server. All of this runs on the process's event loop."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import anyio
from mcp import Client, types
from mcp.client.subscriptions import ListenNotSupportedError

from agentenkit.errors import OutcomeUnknown
from agentenkit.mcp import listings, transports
from agentenkit.mcp.endpoints import Endpoint, NotSent
from agentenkit.telemetry import url_filter

logger = logging.getLogger(__name__)

# How long a slow server may take to start, even after steps have stopped waiting for it.
OPEN_SECONDS = 60
CLOSE_SECONDS = 10
# How long to wait before connecting again to a server that could not be reached.
RETRY_SECONDS = 10
IDLE_SECONDS = 300
LIST_SECONDS = 60
SUBSCRIBE_SECONDS = 2


class Connection:
    """One task opens, keeps and closes it, as the mcp package's cancel scopes require."""

    def __init__(self, endpoint: Endpoint, connect_timeout: float) -> None:
        self.endpoint = endpoint
        self.users = 0
        # It takes no new callers, and closes after its last.
        self.retired = False
        self._client: Client | None = None
        self._tools: list[listings.ListedTool] = []
        self._created_at = self._listed_at = time.monotonic()
        self._list_is_stale = False
        # The server has said that its list changed.
        self._list_changed = False
        self._listing, self._relisting = asyncio.Lock(), asyncio.Lock()
        self._attempt_ended, self._changed = asyncio.Event(), asyncio.Event()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + max(OPEN_SECONDS, connect_timeout))
        self.task = asyncio.create_task(self._run())

    def retire(self) -> None:
        self.retired = True
        self._changed.set()

    def close(self) -> None:
        """Close now, even during a call."""
        self.retire()
        self._scope.cancel()

    async def tools(self, connect_timeout: float) -> list[listings.ListedTool]:
        """The list as last read. One that has changed is read now, and an old one in the background."""
        with self._in_use():
            client = await self._ready(connect_timeout)
            if self._list_changed or self._relisting.locked():
                with anyio.move_on_after(connect_timeout):
                    await self._list_again(client)
            self._list_is_stale = time.monotonic() - self._listed_at > LIST_SECONDS
            return self._tools

    async def call(
        self, name: str, arguments: dict[str, Any], show: Callable[[str], None], connect_timeout: float, seconds: float
    ) -> types.CallToolResult | types.InputRequiredResult:
        """Raises `NotSent`, `OutcomeUnknown`, or the `MCPError` with which the server refused."""

        async def report(progress: float, total: float | None, message: str | None) -> None:
            show(message or (f"{progress:g} / {total:g}" if total else f"{progress:g}"))

        url_filter.server_name.set(self.endpoint.name)
        with self._in_use():
            client = await self._ready(connect_timeout)
            try:
                with anyio.fail_after(seconds):
                    return await client.session.call_tool(
                        name, arguments, progress_callback=report, allow_input_required=True
                    )
            except Exception as error:
                if transports.is_servers_answer(error):
                    raise
                self._warn(f"did not answer a call of {name!r}", error)
                self.retire()
                raise (NotSent if transports.was_not_sent(error) else OutcomeUnknown)() from None

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        self.users += 1
        try:
            yield
        finally:
            self.users -= 1
            self._changed.set()

    async def _ready(self, connect_timeout: float) -> Client:
        """The timeout counts from the start of connecting, so a server that hangs delays one step, not each."""
        if not self._attempt_ended.is_set():
            with anyio.move_on_after(self._created_at + connect_timeout - time.monotonic()):
                await self._attempt_ended.wait()
        if not self._attempt_ended.is_set():
            logger.warning("The MCP server %s has not answered yet.", self.endpoint.name)
        if self._client is None:
            raise NotSent
        return self._client

    async def _run(self) -> None:
        url_filter.server_name.set(self.endpoint.name)
        try:
            with self._scope:
                async with (
                    transports.client_for(self.endpoint, self._on_disconnect, self._on_tools_changed) as client,
                    anyio.create_task_group() as tasks,
                ):
                    subscribed = asyncio.Event()
                    tasks.start_soon(self._subscribe, client, subscribed)
                    with anyio.move_on_after(SUBSCRIBE_SECONDS):
                        await subscribed.wait()
                    await self._list(client)
                    self._scope.deadline, self._client = math.inf, client
                    self._attempt_ended.set()
                    await self._serve(client)
                    self._scope.deadline = anyio.current_time() + CLOSE_SECONDS
                    tasks.cancel_scope.cancel()
            if not self.retired:
                raise TimeoutError
        except Exception as error:
            self._warn("is unavailable", error)
        never_opened, self._client = not self._attempt_ended.is_set(), None
        self._attempt_ended.set()
        with anyio.move_on_after(RETRY_SECONDS if never_opened else 0):
            while not self.retired:
                await self._next_change()
        self.retired = True

    async def _serve(self, client: Client) -> None:
        while self.users or not self.retired:
            with anyio.move_on_after(IDLE_SECONDS) as idle:
                await self._next_change()
            if idle.cancelled_caught and not self.users:
                self.retired = True
            elif self._list_is_stale and not self.retired:
                try:
                    with anyio.fail_after(OPEN_SECONDS):
                        await self._list(client)
                except Exception as error:
                    self._warn("did not list its tools", error)
                    self.retired = True

    async def _next_change(self) -> None:
        await self._changed.wait()
        self._changed.clear()

    async def _list(self, client: Client) -> None:
        async with self._listing:
            self._list_changed = False
            self._tools = await listings.fetch(client, self.endpoint.name)
            self._listed_at, self._list_is_stale = time.monotonic(), False

    async def _list_again(self, client: Client) -> None:
        """Steps that ask at the same time share one reading. If it fails, the list counts as old."""
        async with self._relisting:
            if self._list_changed:
                self._list_changed, self._listed_at = False, -math.inf
                with suppress(Exception):
                    await self._list(client)

    async def _subscribe(self, client: Client, subscribed: asyncio.Event) -> None:
        """Since the protocol's version of 2026, a server reports changes only to a client that asks for them."""
        while (offered := client.server_capabilities.tools) and offered.list_changed:
            try:
                async with client.listen(tools_list_changed=True) as changes:
                    subscribed.set()
                    async for _change in changes:
                        self._on_tools_changed()
            except ListenNotSupportedError:
                break
            except Exception as error:
                logger.debug("The MCP server %s reports no changes: %s", self.endpoint.name, transports.describe(error))
            subscribed.set()
            await anyio.sleep(LIST_SECONDS)
        subscribed.set()

    def _on_tools_changed(self) -> None:
        self._list_changed = True

    def _on_disconnect(self) -> None:
        # One that never opened stays in the pool for a while, so that it is not retried at once.
        if self._client:
            self.retire()

    def _warn(self, what: str, error: Exception) -> None:
        logger.warning("The MCP server %s %s: %s", self.endpoint.name, what, transports.describe(error))
