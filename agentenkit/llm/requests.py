"""A `Request`'s options, instructions and tools, in pydantic_ai's terms."""

from typing import cast

from pydantic_ai import messages as ai
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition
from yarl import URL

from agentenkit.compat.pydantic_ai import is_a
from agentenkit.llm.prices import listed
from agentenkit.llm.types import Request

DEFAULT_SETTINGS = {
    "cache": True,
    # It would tell the model to obey <system> tags in a user's turn. We send none, so only a user could.
    "framing_announcement": "never",
}
# Options that work only with responses that the provider has stored.
NEED_STORING = ("openai_previous_response_id", "openai_conversation_id", "openai_background")


def settings_of(request: Request, model: Model) -> ModelSettings:
    settings = {**DEFAULT_SETTINGS, **request.model.options, **request.options}
    if _stores_by_default(request, model) and not any(settings.get(name) for name in NEED_STORING):
        settings.setdefault("openai_store", False)
    # The engine retries.
    settings.pop("max_retries", None)
    return cast(ModelSettings, settings)


def _stores_by_default(request: Request, model: Model) -> bool:
    """Over Chat Completions only OpenAI does, and some compatible servers refuse a field that they do not know."""
    if is_a(model, "OpenAIChatModel") and model.system == "openai":
        return (URL(model.base_url or "").host or "").endswith(".openai.com") or bool(listed(request.model.name))
    return is_a(model, "OpenAIResponsesModel")


def parameters_of(request: Request, model: Model) -> ModelRequestParameters:
    instructions = [ai.InstructionPart(request.instructions), ai.InstructionPart(request.date, dynamic=True)]
    parameters = ModelRequestParameters(
        function_tools=[
            ToolDefinition(name=tool.name, description=tool.description, parameters_json_schema=tool.schema)
            for tool in request.tools
        ],
        instruction_parts=[part for part in instructions if part.content],
    )
    if request.output_schema is not None:
        parameters.output_mode = "native" if model.profile.get("supports_json_schema_output") else "prompted"
        parameters.output_object = OutputObjectDefinition(request.output_schema, name="answer")
    return parameters
