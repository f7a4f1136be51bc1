"""What is known of an embedding model without calling it."""

import hashlib
import json
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from agentenkit.conf import ModelConfig, dotted_path
from agentenkit.llm import local


class BatchLimits(NamedTuple):
    texts: int
    tokens: int


# For one request, as each provider documents them.
LIMITS = {
    "openai": BatchLimits(2048, 300_000),
    "azure": BatchLimits(2048, 300_000),
    "google": BatchLimits(100, 300_000),
    "google-cloud": BatchLimits(250, 20_000),
    "cohere": BatchLimits(96, 120_000),
    "voyageai": BatchLimits(1000, 120_000),
    "python": BatchLimits(256, 1_000_000),
    "onnx": BatchLimits(256, 1_000_000),
}
# Of the common servers, Hugging Face's Text Embeddings Inference takes the fewest texts.
OTHER_SERVERS = BatchLimits(32, 100_000)
# The options that do not change the vectors.
TRANSPORT_OPTIONS = ("batch_size", "timeout", "extra_headers", "max_retries", "threads")


def name_of(model: ModelConfig) -> str:
    """OpenAI's two APIs for chat have one for embeddings."""
    provider, _, name = model.name.partition(":")
    return f"openai:{name}" if provider in ("openai-chat", "openai-responses") else model.name


def runs_here(model: ModelConfig) -> bool:
    return local.is_local(model) or model.name.startswith(local.ONNX_PREFIX)


def is_free(model: ModelConfig) -> bool:
    return runs_here(model) and not model.prices


def batch_limits(model: ModelConfig) -> BatchLimits:
    provider = name_of(model).partition(":")[0]
    limits = OTHER_SERVERS if provider == "openai" and model.base_url else LIMITS.get(provider, OTHER_SERVERS)
    return limits._replace(texts=max(int(model.options.get("batch_size", limits.texts)), 1))


def identity(model: ModelConfig) -> str:
    name = name_of(model)
    options = {key: value for key, value in model.options.items() if key not in TRANSPORT_OPTIONS}
    facts: list[Any] = [name, model.base_url, options]
    if local.is_local(model):
        facts += _function_facts(local.load(model))
    described = json.dumps(facts, sort_keys=True, default=dotted_path)
    return f"{name[:180]}#{hashlib.sha256(described.encode()).hexdigest()[:16]}"


def _function_facts(function: Callable[..., Any]) -> list[Any]:
    version = str(getattr(function, "version", ""))
    return [version, function.args, function.keywords] if isinstance(function, partial) else [version]
