"""A `Request`'s options, instructions and tools, in pydantic_ai's terms."""

from typing import cast

from pydantic_ai import messages as ai
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition
from yarl import URL

from agentenkit.compat.pydantic_ai import is_a
from agentenkit.llm import web_search
from agentenkit.llm.prices import listed
from agentenkit.llm.structured_output import ask_for_output
from agentenkit.llm.tool_schemas import portable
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
    web_search.add_settings(settings, request, model)
    # The engine retries.
    settings.pop("max_retries", None)
    return cast(ModelSettings, settings)


def _stores_by_default(request: Request, model: Model) -> bool:
    """Over Chat Completions only OpenAI does, and some compatible servers refuse a field that they do not know."""
    return is_a(model, "OpenAIResponsesModel") or _is_at_openai(request, model)


def _is_at_openai(request: Request, model: Model) -> bool:
    """At OpenAI's address, or one of its models behind a proxy. Any compatible server has the same prefix."""
    if model.system != "openai":
        return False
    if (URL(model.base_url or "").host or "").endswith(".openai.com"):
        return True
    return "gpt-oss" not in model.model_name and bool(listed(request.model.name))


def parameters_of(request: Request, model: Model) -> ModelRequestParameters:
    date = request.first_date or request.date
    instructions = [ai.InstructionPart(request.instructions), ai.InstructionPart(date, dynamic=True)]
    is_claude = model.system == "anthropic" or "claude" in model.model_name
    parameters = ModelRequestParameters(
        function_tools=[
            ToolDefinition(
                name=tool.name,
                description=tool.description,
                parameters_json_schema=portable(tool.schema, for_claude=is_claude),
            )
            for tool in request.tools
        ],
        native_tools=web_search.tools_for(request, model),
        instruction_parts=[part for part in instructions if part.content],
    )
    ask_for_output(parameters, request, model, at_openai=_is_at_openai(request, model) or model.system == "azure")
    return parameters
