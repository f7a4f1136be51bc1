"""Models written in Python."""

from dataclasses import replace

from django.utils.module_loading import import_string

from agentenkit.conf import ModelConfig
from agentenkit.llm.types import Listener, LocalModel, Reply, Request
from agentenkit.parts import Call, Reasoning, Text
from agentenkit.values import clean_json, clean_text

PREFIX = "python:"


def is_local(model: ModelConfig) -> bool:
    return model.name.startswith(PREFIX)


def load(model: ModelConfig) -> LocalModel:
    found: LocalModel = import_string(model.model.removeprefix(PREFIX)) if isinstance(model.model, str) else model.model
    return found


async def complete(request: Request, listener: Listener) -> Reply:
    reply = await load(request.model).complete(request, lambda kind, text: listener(kind, clean_text(text)))
    return cleaned(reply)


def cleaned(reply: Reply) -> Reply:
    return replace(reply, parts=[_cleaned(part) for part in reply.parts], provider=clean_json(reply.provider))


def _cleaned(part: Text | Reasoning | Call) -> Text | Reasoning | Call:
    if isinstance(part, Call):
        return Call(clean_text(part.id), clean_text(part.name), clean_text(part.arguments), clean_json(part.provider))
    return type(part)(clean_text(part.text), clean_json(part.provider))
