"""One run of a remote agent, read on the event loop for as many of our steps as it lasts."""

import asyncio
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, nullcontext
from typing import Any

import aiohttp
import httpx2
from ag_ui import core

from agentenkit import values
from agentenkit.agui.client.reading import Reader, Violation
from agentenkit.agui.client.segment import Memory
from agentenkit.conf import MIB, config
from agentenkit.errors import Refused
from agentenkit.llm import transport
from agentenkit.llm.types import FailureCode, ModelFailure

MAX_EVENT_BYTES = 16 * MIB
WAITING_EVENTS = 200
# How long a stream may stay open after its run's end, which a late error or another run may still follow.
LINGER_SECONDS = 2
# How long a connection waits for our next step, which never comes if the run was stopped or handed over.
PARKED_SECONDS = 10

_parked: dict[str, tuple["Connection", asyncio.TimerHandle]] = {}


class Broken(Exception):
    """The remote agent may have acted on the request, so it is not sent again."""


async def post(url: str, headers: Mapping[str, str], given: core.RunAgentInput) -> AsyncGenerator[Any]:
    """The events of a run over HTTP. A `ModelFailure` means that it did not begin."""
    transport.current_exchange.set(transport.Exchange())
    body = given.model_dump_json(by_alias=True)
    headers = {"Content-Type": "application/json", "Accept": "text/event-stream", **headers}
    try:
        async with transport.http_client().stream("POST", url, content=body, headers=headers) as response:
            _check_status(response)
            async for event in httpx2.EventSource(response, MAX_EVENT_BYTES):
                if event.data:
                    yield values.loads(event.data)
    except (httpx2.SSEError, Refused) as error:
        raise Violation(str(error)) from None
    except httpx2.TransportError as error:
        if isinstance(error, httpx2.ConnectTimeout) or isinstance(error.__cause__, aiohttp.ClientConnectorError):
            raise ModelFailure("unavailable", f"The remote agent cannot be reached: {error}") from None
        raise Broken(f"The connection broke: {type(error).__name__}.") from None


def _check_status(response: httpx2.Response) -> None:
    # The body stays out, since it may echo a user's headers.
    status, detail = response.status_code, f"The remote agent answered HTTP {response.status_code}."
    if status in (429, 503):
        wait = response.headers.get("Retry-After", "")
        code: FailureCode = "rate_limited" if status == 429 else "unavailable"
        raise ModelFailure(code, detail, retry_after=float(wait) if wait.isdecimal() else None)
    if status >= 500:
        raise Broken(detail)
    if status >= 300:
        raise ModelFailure("credentials" if status in (401, 403) else "rejected", detail)


class Connection:
    """A task of its own reads the source, since a generator cannot be handed from one step's task to the next."""

    def __init__(self, source: AsyncIterator[Any], memory: Memory) -> None:
        self.memory = memory
        self.reader = Reader()
        self.queue: asyncio.Queue[core.Event | Exception | None] = asyncio.Queue(WAITING_EVENTS)
        self.task = asyncio.create_task(self._pump(source))

    async def _pump(self, source: AsyncIterator[Any]) -> None:
        try:
            async with aclosing(source) if isinstance(source, AsyncGenerator) else nullcontext():
                async for data in source:
                    for event in self.reader.read(data):
                        await self.queue.put(event)
            if not self.reader.ended:
                raise Broken("The stream ended before RUN_FINISHED.")
        except Exception as error:
            await self.queue.put(None if self.reader.ended and isinstance(error, Broken) else error)
        else:
            await self.queue.put(None)

    async def next(self) -> core.Event | None:
        """None once the stream has ended as it should."""
        if not self.queue.empty():
            item = self.queue.get_nowait()
        else:
            try:
                async with asyncio.timeout(LINGER_SECONDS if self.reader.ended else config().stall_seconds):
                    item = await self.queue.get()
            except TimeoutError:
                if self.reader.ended:
                    return None
                raise Broken(f"The remote agent said nothing for {config().stall_seconds:g} seconds.") from None
        if isinstance(item, Exception):
            raise item
        return item

    def close(self) -> None:
        self.task.cancel()

    def park(self) -> str:
        """Gives the token that `unpark` takes."""
        token = uuid.uuid4().hex
        _parked[token] = self, asyncio.get_running_loop().call_later(PARKED_SECONDS, self._give_up, token)
        return token

    def _give_up(self, token: str) -> None:
        del _parked[token]
        self.close()


def unpark(token: str) -> Connection | None:
    """None if it has been closed, or another process has it."""
    if token not in _parked:
        return None
    connection, timer = _parked.pop(token)
    timer.cancel()
    return connection
