"""A `Request`'s options, instructions and tools, in pydantic_ai's terms."""

from typing import cast

from pydantic_ai import messages as ai
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from agentenkit.llm.types import Request

DEFAULT_SETTINGS = {
    "cache": True,
    # It would tell the model to obey <system> tags in a user's turn. We send none, so only a user could.
    "framing_announcement": "never",
}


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
