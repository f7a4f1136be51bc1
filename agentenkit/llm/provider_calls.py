"""One streamed call to a provider."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus

from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import NativeToolCallPart, PartStartEvent
from pydantic_ai.profiles import DEFAULT_THINKING_TAGS

from agentenkit.conf import ModelConfig, config
from agentenkit.llm.failures import failure_of
from agentenkit.llm.fast.sdk_bypass import BypassListener, SDKBypass
from agentenkit.llm.messages import messages_of
from agentenkit.llm.meter import Meter
from agentenkit.llm.providers import model_for
from agentenkit.llm.replies import reply_of
from agentenkit.llm.requests import parameters_of, settings_of
from agentenkit.llm.stream_events import EventReader
from agentenkit.llm.stream_listener import StreamListener
from agentenkit.llm.transport import HttpCall, current_call
from agentenkit.llm.types import Listener, ModelFailure, Reply, Request
from agentenkit.llm.usage import usage_of

# A provider may keep a stream alive for ever, and a small model may never stop.
MAX_SECONDS = 3600


def warm(model: ModelConfig) -> None:
    # The profile is worked out on first use, with imports of its own.
    _ = model_for(model).profile


async def complete(request: Request, listener: Listener, meter: Meter) -> Reply:
    call = HttpCall()
    token = current_call.set(call)
    try:
        async with call.responses, _time_limits(call, meter):
            return await _stream(request, listener, call, meter)
    except Exception as error:
        failure = failure_of(error, request.model, call)
    finally:
        current_call.reset(token)
        meter.accepted = call.status == HTTPStatus.OK
    # Raised outside `except`, so that it is not chained to the original error, whose text may hold the key.
    raise failure


async def _stream(request: Request, listener: Listener, call: HttpCall, meter: Meter) -> Reply:
    model = model_for(request.model)
    stream_listener: StreamListener
    if config().fast_streaming:
        stream_listener = BypassListener(listener)
        tags = model.profile.get("thinking_tags", DEFAULT_THINKING_TAGS)
        call.make_reader = partial(SDKBypass, listener=stream_listener, thinking_tags=tags)
    else:
        stream_listener, call.make_reader = StreamListener(listener), EventReader
    async with model_request_stream(
        model,
        messages_of(request.turns, model, request.model),
        model_settings=settings_of(request, model),
        model_request_parameters=parameters_of(request, model),
    ) as stream:
        try:
            async for event in stream:
                # Also set here, since some providers do not use our transport.
                call.received_at = time.monotonic()
                # Note the input and each search now: a stop does not wait for this function to end.
                searches = isinstance(event, PartStartEvent) and isinstance(event.part, NativeToolCallPart)
                if searches or (meter.usage is None and stream.usage.input_tokens):
                    meter.usage = usage_of(stream.get(), request, model, call.reader)
                stream_listener.on_event(event)
        finally:
            response = stream.get()
            meter.usage = usage_of(response, request, model, call.reader)
        reply = reply_of(response, request, model, meter.usage, done=bool(call.reader and call.reader.done))
    reply.parts = stream_listener.as_streamed(reply.parts)
    return reply


@asynccontextmanager
async def _time_limits(call: HttpCall, meter: Meter) -> AsyncIterator[None]:
    """One timer checks both limits when it fires, since resetting it for each chunk costs as much as reading one."""
    limit, loop = config().stall_seconds, asyncio.get_running_loop()
    ends_at = time.monotonic() + MAX_SECONDS
    timer: asyncio.TimerHandle

    def check() -> None:
        nonlocal timer
        if (left := min(call.received_at + limit, ends_at) - time.monotonic()) > 0:
            timer = loop.call_later(left, check)
        else:
            deadline.reschedule(0)

    timer = loop.call_later(limit, check)
    try:
        async with asyncio.timeout(None) as deadline:
            yield
    except TimeoutError:
        if time.monotonic() >= ends_at:
            # Keep what has arrived, since another attempt would take as long.
            meter.cut_off = bool(meter.output)
            raise ModelFailure("timeout", f"The provider had not finished after {MAX_SECONDS:g} seconds.") from None
        raise ModelFailure("timeout", f"The provider sent nothing for {limit:g} seconds.") from None
    finally:
        timer.cancel()
