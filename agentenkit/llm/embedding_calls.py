"""One request to an embedding model, wherever it runs."""

import inspect
import math
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from functools import partial
from typing import Any

from asgiref.sync import async_to_sync

from agentenkit import db
from agentenkit.conf import ModelConfig
from agentenkit.llm import client, embedding_models, local
from agentenkit.llm.types import EmbeddingKind, ModelFailure, Usage, Vector
from agentenkit.utils import background
from agentenkit.utils.values import clean_text

MAX_DETAIL_CHARS = 2000


def embed(
    model: ModelConfig, texts: list[str], kind: EmbeddingKind, timeout: float
) -> tuple[list[Vector], Usage | None]:
    """Whatever goes wrong is a `ModelFailure`."""
    texts = [model.options.get(f"{kind}_prefix", "") + text for text in texts]
    if embedding_models.runs_here(model):
        found, usage = _call_here(model, texts, kind, timeout), None
    else:
        client.refuse_if_blocked(model)
        from agentenkit.llm import provider_embeddings

        found, usage = provider_embeddings.embed(model, texts, kind, timeout)
    return _valid_vectors(found, len(texts)), usage


def _call_here(model: ModelConfig, texts: list[str], kind: EmbeddingKind, timeout: float) -> Any:
    try:
        call = partial(_function(model, kind), texts)
        # A batch of documents may take any time on a slow processor, and nobody is waiting for it.
        return _within(timeout, call) if kind == "query" else call()
    except ModelFailure:
        raise
    except Exception as error:
        detail = clean_text(f"{type(error).__name__}: {error}"[:MAX_DETAIL_CHARS])
        raise ModelFailure("unavailable", detail) from error


def _function(model: ModelConfig, kind: EmbeddingKind) -> Callable[[list[str]], Any]:
    if not local.is_local(model):
        from agentenkit.llm import onnx

        return onnx.load(model).embed
    function = local.load(model)
    if "kind" in inspect.signature(function).parameters:
        function = partial(function, kind=kind)
    return async_to_sync(function) if inspect.iscoroutinefunction(function) else function


def _within(seconds: float, call: Callable[[], Any]) -> Any:
    """Runs it on another thread, since Python cannot interrupt a function."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)
        finally:
            db.close_connections()

    background.start_thread("embed", partial(copy_context().run, run))
    if not wait([future], seconds).done:
        raise ModelFailure("timeout", f"The embedder had not answered after {seconds:g} seconds.")
    return future.result()


def _valid_vectors(found: Any, count: int) -> list[Vector]:
    try:
        # An array's own `tolist` is several times as fast.
        vectors = [each.tolist() if hasattr(each, "tolist") else list(map(float, each)) for each in found]
        valid = len(vectors) == count and all(vector and math.isfinite(sum(vector)) for vector in vectors)
    except (TypeError, ValueError):
        valid = False
    if not valid:
        raise ModelFailure("unavailable", "The embedder did not return one vector of finite numbers for each text.")
    return vectors
