"""One streamed call to a provider."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from pydantic_ai import messages as ai
from pydantic_ai.direct import model_request_stream
from pydantic_ai.profiles import DEFAULT_THINKING_TAGS

from agentenkit.conf import ModelConfig, config
from agentenkit.llm.failures import failure_of
from agentenkit.llm.history import messages_of
from agentenkit.llm.narrator import Narrator
from agentenkit.llm.providers import model_for
from agentenkit.llm.replies import reply_of
from agentenkit.llm.requests import parameters_of, settings_of
from agentenkit.llm.shortcut import Shortcut
from agentenkit.llm.transport import Exchange, current_exchange
from agentenkit.llm.types import Listener, ModelFailure, Reply, Request

# A provider may keep a stream alive for ever, and a small model may never stop.
MAX_SECONDS = 3600


def warm(model: ModelConfig) -> None:
    # The profile is worked out on first use, with imports of its own.
    _ = model_for(model).profile


async def complete(request: Request, listener: Listener) -> Reply:
    exchange = Exchange()
    token = current_exchange.set(exchange)
    try:
        async with exchange.connections, _in_time(exchange):
            return await _stream(request, Narrator(listener), exchange)
    except Exception as error:
        failure = failure_of(error, request.model, exchange)
    finally:
        current_exchange.reset(token)
    # Raised out here, so that it does not carry the first error, whose text may hold the key.
    raise failure


async def _stream(request: Request, narrator: Narrator, exchange: Exchange) -> Reply:
    model = model_for(request.model)
    tags = model.profile.get("thinking_tags", DEFAULT_THINKING_TAGS)
    exchange.shortcut = partial(Shortcut, narrator=narrator, thinking_tags=tags)
    async with model_request_stream(
        model,
        messages_of(request.turns, model),
        model_settings=settings_of(request),
        model_request_parameters=parameters_of(request, model),
    ) as stream:
        async for event in stream:
            # Also here, for the providers that bring their own connections.
            exchange.heard_at = time.monotonic()
            _narrate(event, narrator)
        reply = reply_of(stream.get(), model)
    reply.parts = narrator.as_told(reply.parts)
    return reply


def _narrate(event: ai.ModelResponseStreamEvent, narrator: Narrator) -> None:
    match event:
        case ai.PartStartEvent(part=ai.TextPart(content=text)):
            narrator.report(event.index, "text", text)
        case ai.PartStartEvent(part=ai.ThinkingPart(content=text)):
            narrator.report(event.index, "reasoning", text)
        case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)):
            narrator.report(event.index, "text", text)
        case ai.PartDeltaEvent(delta=ai.ThinkingPartDelta(content_delta=str(text))):
            narrator.report(event.index, "reasoning", text)


@asynccontextmanager
async def _in_time(exchange: Exchange) -> AsyncIterator[None]:
    """One timer that looks when it is due, since moving it for every chunk costs as much as reading the chunk."""
    limit, loop = config().stall_seconds, asyncio.get_running_loop()
    ends_at = time.monotonic() + MAX_SECONDS
    timer: asyncio.TimerHandle

    def look() -> None:
        nonlocal timer
        if (left := min(exchange.heard_at + limit, ends_at) - time.monotonic()) > 0:
            timer = loop.call_later(left, look)
        else:
            deadline.reschedule(0)

    timer = loop.call_later(limit, look)
    try:
        async with asyncio.timeout(None) as deadline:
            yield
    except TimeoutError:
        if time.monotonic() >= ends_at:
            raise ModelFailure("timeout", f"The provider had not finished after {MAX_SECONDS:g} seconds.") from None
        raise ModelFailure("timeout", f"The provider sent nothing for {limit:g} seconds.") from None
    finally:
        timer.cancel()
