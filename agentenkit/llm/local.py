"""Models written in Python."""

from typing import Any

from django.utils.module_loading import import_string

from agentenkit.conf import ModelConfig
from agentenkit.llm.types import Listener, LocalModel, Reply, Request
from agentenkit.utils.values import clean_text

PREFIX = "python:"
ONNX_PREFIX = "onnx:"


def is_local(model: ModelConfig) -> bool:
    return model.name.startswith(PREFIX)


def load(model: ModelConfig) -> Any:
    """A `LocalModel`, or an embedding function."""
    return import_string(model.model.removeprefix(PREFIX)) if isinstance(model.model, str) else model.model


async def complete(request: Request, listener: Listener) -> Reply:
    model: LocalModel = load(request.model)
    return await model.complete(request, lambda kind, text: listener(kind, clean_text(text)))
