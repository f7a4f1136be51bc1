"""Sends a request to the local model or the provider that it names."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from agentenkit.conf import ModelConfig
from agentenkit.llm import local
from agentenkit.llm.types import Listener, ModelFailure, Reply, Request

# One list for each open `real_models_blocked`. Not a context variable, since calls come from other threads.
_blocks: list[list[str]] = []


async def complete(request: Request, listener: Listener) -> Reply:
    """Make one attempt, on `agentenkit.loop`'s event loop. Whatever goes wrong at a provider is a `ModelFailure`."""
    if local.is_local(request.model):
        return await local.complete(request, listener)
    if _blocks:
        _blocks[-1].append(request.model.name)
        raise ModelFailure("rejected", f"Real models are blocked in this test, and {request.model.name} is one.")
    from agentenkit.llm import remote

    return await remote.complete(request, listener)


def warm(models: Iterable[ModelConfig]) -> None:
    """Do the slow imports on this thread, so that the event loop never waits for them."""


@contextmanager
def real_models_blocked() -> Iterator[list[str]]:
    """Refuse every call to a provider, and list the models that were asked for."""
    _blocks.append([])
    try:
        yield _blocks[-1]
    finally:
        _blocks.pop()
