"""Puts a `Request` in pydantic_ai's terms."""

from typing import Any, cast

from pydantic_ai import messages as ai
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition
from pydantic_core import from_json, to_json

from agentenkit.llm.types import Media, Request, Result, Turn
from agentenkit.parts import Call, Reasoning, Text

DEFAULT_SETTINGS = {
    "cache": True,
    # It would tell the model to obey <system> tags in a user's turn. We send none, so only a user could.
    "framing_announcement": "never",
}
PDF = "application/pdf"
# Servers that usually stand inside the site's own network, where a user's URL must not be fetched either.
SELF_HOSTED = ("ollama", "vllm")


def settings_of(request: Request) -> ModelSettings:
    settings = {**DEFAULT_SETTINGS, **request.model.options, **request.options}
    # Retries are the engine's.
    settings.pop("max_retries", None)
    return cast(ModelSettings, settings)


def parameters_of(request: Request, model: Model) -> ModelRequestParameters:
    parameters = ModelRequestParameters(
        function_tools=[
            ToolDefinition(name=tool.name, description=tool.description, parameters_json_schema=tool.schema)
            for tool in request.tools
        ],
        instruction_parts=[ai.InstructionPart(request.instructions)] if request.instructions else [],
    )
    if request.output_schema is not None:
        parameters.output_mode = "native" if model.profile.get("supports_json_schema_output") else "prompted"
        parameters.output_object = OutputObjectDefinition(request.output_schema, name="answer")
    return parameters


def messages_of(request: Request, model: Model) -> list[ai.ModelMessage]:
    messages: list[ai.ModelMessage] = []
    for turn in request.turns:
        if not turn.parts:
            continue
        if turn.role == "assistant":
            messages.append(ai.ModelResponse(_said(turn), **turn.provider))
        elif messages and isinstance(last := messages[-1], ai.ModelRequest):
            # Some providers insist that the roles alternate.
            last.parts = [*last.parts, *_asked(turn, model)]
        else:
            messages.append(ai.ModelRequest(_asked(turn, model)))
    return messages


def json_object(text: str) -> dict[str, Any] | None:
    try:
        # Read twice, since a number too large for a float becomes an infinity, which is not JSON.
        value = from_json(to_json(from_json(text)), allow_inf_nan=False)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _said(turn: Turn) -> list[ai.ModelResponsePart]:
    said: list[ai.ModelResponsePart] = []
    for part in turn.parts:
        if isinstance(part, Call):
            arguments = json_object(part.arguments or "{}")
            if arguments is None:
                arguments = {"INVALID_JSON": part.arguments}
            said.append(ai.ToolCallPart(part.name, arguments, part.id, **part.provider))
        elif isinstance(part, Text):
            said.append(ai.TextPart(part.text, **part.provider))
        elif isinstance(part, Reasoning):
            said.append(ai.ThinkingPart(part.text, **part.provider))
    return said


def _asked(turn: Turn, model: Model) -> list[ai.ModelRequestPart]:
    asked: list[ai.ModelRequestPart] = []
    content: list[ai.UserContent] = []
    for part in turn.parts:
        if isinstance(part, Result):
            outcome: Any = "failed" if part.failed else "success"
            asked.append(ai.ToolReturnPart(part.name, part.text, part.id, outcome=outcome))
        elif isinstance(part, Media):
            content.append(_media(part, model))
        elif isinstance(part, Text) and part.text:
            content.append(part.text)
    if content:
        asked.append(ai.UserPromptPart(content[0] if len(content) == 1 and isinstance(content[0], str) else content))
    return asked


def _media(media: Media, model: Model) -> ai.UserContent:
    """A note stands in for what the model cannot take, since a refusal would repeat on every later turn."""
    if not _reads(model, media.media_type):
        return f"[The attachment {media.name} ({media.media_type}) is of a kind that you cannot read. {media.url}]"
    if not media.url:
        return ai.BinaryContent(media.data, media_type=media.media_type)
    if not _fetches(model, media):
        return f"[The attachment {media.name} ({media.media_type}) is at {media.url} and was not opened.]"
    return (ai.DocumentUrl if media.media_type == PDF else ai.ImageUrl)(media.url, media_type=media.media_type)


def _reads(model: Model, media_type: str) -> bool:
    if media_type != PDF and not media_type.startswith("image/"):
        return False
    kind = "document" if media_type == PDF else "image"
    profile = cast(dict[str, Any], model.profile)
    known = profile.get(f"supported_{kind}_media_types")
    return bool(profile.get(f"supports_{kind}_input", True)) and (known is None or media_type in known)


def _fetches(model: Model, media: Media) -> bool:
    """Whether pydantic_ai passes this URL on. For every other model and type it would download it here."""
    if model.system in SELF_HOSTED or not media.url.startswith(("https://", "http://")):
        return False
    if is_a(model, "OpenAIChatModel"):
        return media.media_type != PDF or bool(model.profile.get("openai_chat_supports_file_urls"))
    return is_a(model, "OpenAIResponsesModel") or is_a(model, "AnthropicModel")


def is_a(model: Model, class_name: str) -> bool:
    """By name, since importing the class needs its provider's SDK."""
    return any(base.__name__ == class_name for base in type(model).__mro__)
