"""The process's connections, one for each endpoint. Only the event loop touches them."""

import asyncio
import atexit
import logging
from contextlib import suppress

from agentenkit.mcp.connections import CLOSE_SECONDS, Connection
from agentenkit.mcp.endpoints import Endpoint, NotSent
from agentenkit.utils.background import per_process, submit

logger = logging.getLogger(__name__)

MAX_CONNECTIONS = 128


class Pool:
    def __init__(self) -> None:
        # Least recently used first.
        self._current: dict[Endpoint, Connection] = {}
        # Includes those that are retired but not closed yet.
        self.open: set[Connection] = set()

    def get(self, endpoint: Endpoint, connect_timeout: float) -> Connection:
        connection = self._current.pop(endpoint, None)
        if connection is None or connection.retired:
            self._make_room(endpoint)
            connection = Connection(endpoint, connect_timeout)
            self.open.add(connection)
            connection.task.add_done_callback(lambda task: self._remove(connection))
        self._current[endpoint] = connection
        return connection

    async def close(self) -> None:
        for connection in self.open:
            connection.close()
        await asyncio.gather(*(connection.task for connection in self.open))

    def _make_room(self, endpoint: Endpoint) -> None:
        if len(self._current) < MAX_CONNECTIONS:
            return
        unused = next((connection for connection in self._current.values() if not connection.users), None)
        if unused is None:
            logger.warning("All %s MCP connections are in use, so %s gets none.", MAX_CONNECTIONS, endpoint.name)
            raise NotSent
        self._current.pop(unused.endpoint).close()

    def _remove(self, connection: Connection) -> None:
        self.open.discard(connection)
        if self._current.get(connection.endpoint) is connection:
            del self._current[connection.endpoint]


pool = per_process(Pool)


@atexit.register
def close_all() -> None:
    """A child that ignores the end of its input would outlive this process."""
    if pool().open:
        with suppress(TimeoutError):
            submit(pool().close()).result(CLOSE_SECONDS)
