"""One streamed call to a provider."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from typing import Any

from pydantic_ai import messages as ai
from pydantic_ai.direct import model_request_stream
from pydantic_ai.profiles import DEFAULT_THINKING_TAGS

from agentenkit.conf import ModelConfig, config
from agentenkit.llm.failures import failure_of
from agentenkit.llm.fast.sdk_bypass import SDKBypass
from agentenkit.llm.fast.transport import Exchange, current_exchange
from agentenkit.llm.messages import messages_of
from agentenkit.llm.meter import Meter
from agentenkit.llm.providers import model_for
from agentenkit.llm.replies import reply_of
from agentenkit.llm.requests import parameters_of, settings_of
from agentenkit.llm.stream_listener import StreamListener
from agentenkit.llm.types import Listener, ModelFailure, Reply, Request
from agentenkit.llm.usage import usage_of
from agentenkit.utils.values import dumps

# A provider may keep a stream alive for ever, and a small model may never stop.
MAX_SECONDS = 3600


def warm(model: ModelConfig) -> None:
    # The profile is worked out on first use, with imports of its own.
    _ = model_for(model).profile


async def complete(request: Request, listener: Listener, meter: Meter) -> Reply:
    exchange = Exchange()
    token = current_exchange.set(exchange)
    try:
        async with exchange.connections, _in_time(exchange, meter):
            return await _stream(request, StreamListener(listener), exchange, meter)
    except Exception as error:
        failure = failure_of(error, request.model, exchange)
    finally:
        current_exchange.reset(token)
        meter.accepted = exchange.status == HTTPStatus.OK
    # Raised out here, so that it does not carry the first error, whose text may hold the key.
    raise failure


async def _stream(request: Request, stream_listener: StreamListener, exchange: Exchange, meter: Meter) -> Reply:
    model = model_for(request.model)
    tags = model.profile.get("thinking_tags", DEFAULT_THINKING_TAGS)
    exchange.shortcut = partial(SDKBypass, stream_listener=stream_listener, thinking_tags=tags)
    async with model_request_stream(
        model,
        messages_of(request.turns, model, request.model),
        model_settings=settings_of(request, model),
        model_request_parameters=parameters_of(request, model),
    ) as stream:
        try:
            async for event in stream:
                # Also here, for the providers that bring their own connections.
                exchange.heard_at = time.monotonic()
                # Some report the input at once. Whoever stops the call does not wait for the end of this function.
                if meter.usage is None and stream.usage.input_tokens:
                    meter.usage = usage_of(stream.get(), request, model, exchange.api)
                _narrate(event, stream_listener)
        finally:
            response = stream.get()
            meter.usage = usage_of(response, request, model, exchange.api)
        reply = reply_of(response, model, meter.usage)
    reply.parts = stream_listener.as_told(reply.parts)
    return reply


def _narrate(event: ai.ModelResponseStreamEvent, stream_listener: StreamListener) -> None:
    match event:
        case ai.PartStartEvent(part=ai.TextPart(content=text)):
            stream_listener.report(event.index, "text", text)
        case ai.PartStartEvent(part=ai.ThinkingPart(content=text)):
            stream_listener.report(event.index, "reasoning", text)
        case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)):
            stream_listener.report(event.index, "text", text)
        case ai.PartDeltaEvent(delta=ai.ThinkingPartDelta(content_delta=str(text))):
            stream_listener.report(event.index, "reasoning", text)
        case ai.PartStartEvent(part=ai.ToolCallPart() as call):
            stream_listener.report_call(event.index, call.tool_name, _as_text(call.args))
        case ai.PartDeltaEvent(delta=ai.ToolCallPartDelta(args_delta=arguments)):
            stream_listener.report_arguments(_as_text(arguments))


def _as_text(arguments: str | dict[str, Any] | None) -> str:
    return dumps(arguments) if isinstance(arguments, dict) else arguments or ""


@asynccontextmanager
async def _in_time(exchange: Exchange, meter: Meter) -> AsyncIterator[None]:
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
            # An answer that is still coming is kept. Another attempt would be as endless.
            meter.cut_off = bool(meter.output)
            raise ModelFailure("timeout", f"The provider had not finished after {MAX_SECONDS:g} seconds.") from None
        raise ModelFailure("timeout", f"The provider sent nothing for {limit:g} seconds.") from None
    finally:
        timer.cancel()
