"""One run of a remote agent, read on the event loop for as many of our steps as it lasts."""

import asyncio
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, nullcontext
from typing import Any

from ag_ui import core

from agentenkit.agui.client.replies import RemoteRun
from agentenkit.agui.client.validation import Reader
from agentenkit.conf import config

# A remote that keeps sending would otherwise hold its run for ever.
MAX_SECONDS = 3600
WAITING_EVENTS = 200
# How long a stream may stay open after its run's end, which a late error or another run may still follow.
LINGER_SECONDS = 2
# How long a connection waits for our next step, which never comes if the run was stopped or handed over.
SUSPENDED_SECONDS = 10

_suspended: dict[str, tuple["Connection", asyncio.TimerHandle]] = {}


class StreamBroken(Exception):
    """The remote agent may have acted on the request, so it is not sent again."""


class Connection:
    """A task of its own reads the source, since a generator cannot be handed from one step's task to the next."""

    def __init__(self, source: AsyncIterator[Any], remote_run: RemoteRun) -> None:
        self.remote_run = remote_run
        self.reader = Reader()
        self.ends_at = time.monotonic() + MAX_SECONDS
        self.queue: asyncio.Queue[core.Event | Exception | None] = asyncio.Queue(WAITING_EVENTS)
        self.task = asyncio.create_task(self._read(source))

    async def _read(self, source: AsyncIterator[Any]) -> None:
        try:
            async with aclosing(source) if isinstance(source, AsyncGenerator) else nullcontext():
                async for data in source:
                    for event in self.reader.read(data):
                        await self.queue.put(event)
            if not self.reader.ended:
                raise StreamBroken("The stream ended before RUN_FINISHED.")
        except Exception as error:
            await self.queue.put(None if self.reader.ended and isinstance(error, StreamBroken) else error)
        else:
            await self.queue.put(None)

    async def next(self) -> core.Event | None:
        """None once the stream has ended as it should."""
        if time.monotonic() > self.ends_at:
            raise StreamBroken(f"The remote agent had not finished after {MAX_SECONDS:g} seconds.")
        if not self.queue.empty():
            item = self.queue.get_nowait()
        else:
            try:
                async with asyncio.timeout(LINGER_SECONDS if self.reader.ended else config().stall_seconds):
                    item = await self.queue.get()
            except TimeoutError:
                if self.reader.ended:
                    return None
                raise StreamBroken(f"The remote agent said nothing for {config().stall_seconds:g} seconds.") from None
        if isinstance(item, Exception):
            raise item
        return item

    def close(self) -> None:
        self.task.cancel()

    def suspend(self) -> str:
        """Keep it open for our next step, and return the token that `resume` takes."""
        token = uuid.uuid4().hex
        _suspended[token] = self, asyncio.get_running_loop().call_later(SUSPENDED_SECONDS, self._give_up, token)
        return token

    def _give_up(self, token: str) -> None:
        del _suspended[token]
        self.close()


def resume(token: str) -> Connection | None:
    """None if it has been closed, or another process has it."""
    if token not in _suspended:
        return None
    connection, timer = _suspended.pop(token)
    timer.cancel()
    return connection
