"""One request to a provider's embedding model."""

import asyncio
import re
from collections.abc import Sequence
from http import HTTPStatus
from typing import cast

from pydantic_ai.embeddings import EmbeddingModel, EmbeddingResult, EmbeddingSettings

from agentenkit.conf import ModelConfig
from agentenkit.llm import prices
from agentenkit.llm.failures import failure_of
from agentenkit.llm.providers import embedding_model_for
from agentenkit.llm.transport import HttpCall, current_call
from agentenkit.llm.types import EmbeddingKind, ModelFailure, Usage
from agentenkit.utils import background

# How OpenAI, llama.cpp, Text Embeddings Inference and Gemini refuse a text or a batch for its size.
TOO_LONG = re.compile(
    r"maximum (context|input) length|max_tokens_per_request|too large to process|must have less than \d+ tokens"
    r"|maximum allowed batch size|at most \d+ requests",
    re.IGNORECASE,
)


def embed(
    model: ModelConfig, texts: list[str], kind: EmbeddingKind, timeout: float
) -> tuple[Sequence[Sequence[float]], Usage | None]:
    call = HttpCall()
    try:
        # The slow imports are done on this thread, so that the event loop never waits for them.
        built = embedding_model_for(model)
        prices.listed(model.name)
        settings = cast(EmbeddingSettings, model.options)
        result = background.submit(_send(built, texts, kind, settings, timeout, call)).result()
    except Exception as error:
        failure = failure_of(error, model, call)
    else:
        tokens = result.usage.input_tokens
        return result.embeddings, Usage(tokens, cost_usd=result.usage.cost) if tokens else None
    if call.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE or TOO_LONG.search(failure.detail):
        failure.code = "context_length"
    # Raised outside `except`, so that it is not chained to the original error, whose text may hold the key.
    raise failure


async def _send(
    model: EmbeddingModel,
    texts: list[str],
    kind: EmbeddingKind,
    settings: EmbeddingSettings,
    seconds: float,
    call: HttpCall,
) -> EmbeddingResult:
    current_call.set(call)
    try:
        async with call.responses, asyncio.timeout(seconds):
            return await model.embed(texts, input_type=kind, settings=settings)
    except TimeoutError:
        raise ModelFailure("timeout", f"The provider had not answered after {seconds:g} seconds.") from None
