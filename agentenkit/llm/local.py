"""Models written in Python."""

from django.utils.module_loading import import_string

from agentenkit.conf import ModelConfig
from agentenkit.llm.types import Listener, LocalModel, Reply, Request
from agentenkit.utils.values import clean_text

PREFIX = "python:"


def is_local(model: ModelConfig) -> bool:
    return model.name.startswith(PREFIX)


def load(model: ModelConfig) -> LocalModel:
    found: LocalModel = import_string(model.model.removeprefix(PREFIX)) if isinstance(model.model, str) else model.model
    return found


async def complete(request: Request, listener: Listener) -> Reply:
    return await load(request.model).complete(request, lambda kind, text: listener(kind, clean_text(text)))
