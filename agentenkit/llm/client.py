"""Sends a request to the local model or the provider that it names."""

import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from agentenkit.conf import ModelConfig, config
from agentenkit.llm import local, prices
from agentenkit.llm.meter import Meter
from agentenkit.llm.types import Listener, Media, ModelFailure, Reply, Request, TextKind
from agentenkit.parts import Call, Reasoning, Text
from agentenkit.utils.values import clean_json, clean_text

# The models asked for in each open `real_models_blocked`. Global, since calls come from other threads.
_blocks: list[list[str]] = []


async def complete(request: Request, listener: Callable[[TextKind, str], None], meter: Meter | None = None) -> Reply:
    """Make one attempt, on the background event loop. Whatever goes wrong at a provider is a `ModelFailure`."""
    meter, reply = meter or Meter(), None
    async with meter.listening(listener) as on_piece:
        reply = await _call_model(request, on_piece, meter)
    reply = meter.bounded(reply)
    return replace(reply, parts=[_cleaned(part) for part in reply.parts], provider=clean_json(reply.provider))


async def _call_model(request: Request, listener: Listener, meter: Meter) -> Reply:
    if local.is_local(request.model):
        return await local.complete(request, listener)
    refuse_if_blocked(request.model)
    from agentenkit.llm import provider_calls

    return await provider_calls.complete(request, listener, meter)


def refuse_if_blocked(model: ModelConfig) -> None:
    if _blocks:
        _blocks[-1].append(model.name)
        raise ModelFailure("rejected", f"Real models are blocked in this test, and {model.name} is one.")


def backoff(attempt: int) -> float:
    """Exponential, with jitter so that calls that failed together do not retry together."""
    return float(config().retry_seconds * 2 ** (attempt - 1) * random.uniform(1, 1.5))  # noqa: S311


def warm(models: Iterable[ModelConfig]) -> None:
    """Do the slow imports on this thread, so that the event loop never waits for them."""
    for model in models:
        # `complete` will hit the same error, and reports it.
        with suppress(Exception):
            if local.is_local(model):
                local.load(model)
            elif not model.name.startswith(local.ONNX_PREFIX):
                from agentenkit.llm import provider_calls

                provider_calls.warm(model)
                prices.listed(model.name)


def takes(model: ModelConfig, media: Media) -> bool:
    """False if the model is known not to read the file."""
    # `complete` will hit the same error, and reports it.
    with suppress(Exception):
        if not local.is_local(model):
            from agentenkit.llm.media import content_of
            from agentenkit.llm.providers import model_for

            return not isinstance(content_of(media, model_for(model), model), str)
    return True


@contextmanager
def real_models_blocked() -> Iterator[list[str]]:
    """Refuse every call to a provider, and list the models that were asked for."""
    _blocks.append([])
    try:
        yield _blocks[-1]
    finally:
        _blocks.pop()


def _cleaned(part: Text | Reasoning | Call) -> Text | Reasoning | Call:
    if isinstance(part, Call):
        return Call(clean_text(part.id), clean_text(part.name), clean_text(part.arguments), clean_json(part.provider))
    return type(part)(clean_text(part.text), clean_json(part.provider))
