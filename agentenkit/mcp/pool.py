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
        # The one that was used longest ago comes first.
        self._current: dict[Endpoint, Connection] = {}
        # With those that are retired but not closed yet.
        self.living: set[Connection] = set()

    def get(self, endpoint: Endpoint, patience: float) -> Connection:
        connection = self._current.pop(endpoint, None)
        if connection is None or connection.retired:
            self._make_room(endpoint)
            connection = Connection(endpoint, patience)
            self.living.add(connection)
            connection.task.add_done_callback(lambda task: self._forget(connection))
        self._current[endpoint] = connection
        return connection

    async def close(self) -> None:
        for connection in self.living:
            connection.close()
        await asyncio.gather(*(connection.task for connection in self.living))

    def _make_room(self, endpoint: Endpoint) -> None:
        if len(self._current) < MAX_CONNECTIONS:
            return
        unused = next((connection for connection in self._current.values() if not connection.users), None)
        if unused is None:
            logger.warning("All %s MCP connections are in use, so %s gets none.", MAX_CONNECTIONS, endpoint.name)
            raise NotSent
        self._current.pop(unused.endpoint).close()

    def _forget(self, connection: Connection) -> None:
        self.living.discard(connection)
        if self._current.get(connection.endpoint) is connection:
            del self._current[connection.endpoint]


pool = per_process(Pool)


@atexit.register
def close_all() -> None:
    """A child that ignores the end of its input would outlive this process."""
    if pool().living:
        with suppress(TimeoutError):
            submit(pool().close()).result(CLOSE_SECONDS)
