"""Asks a model for JSON of a schema, in a way that leaves it able to call its tools."""

from pydantic_ai import messages as ai
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition

from agentenkit.compat.pydantic_ai import is_a
from agentenkit.llm.types import Request
from agentenkit.utils.values import dumps

INSTRUCTION = (
    "Call tools first where you need them. Your final answer must be JSON that fits this schema, "
    "with no text or Markdown around it:\n%s"
)


def ask_for_output(parameters: ModelRequestParameters, request: Request, model: Model, *, at_openai: bool) -> None:
    """Gemini 2.5 and Groq refuse a JSON mode beside tools. vLLM and Ollama accept it, and then never call a tool."""
    if request.output_schema is None:
        return
    with_tools = at_openai or is_a(model, "AnthropicModel") or model.profile.get("google_supports_tool_combination")
    # A gateway's profile describes the model behind it, and not what the gateway does with the request.
    through_gateway = is_a(model, "OpenAIChatModel") and not at_openai
    if (parameters.function_tools or parameters.native_tools) and (through_gateway or not with_tools):
        # Not pydantic_ai's "prompted" mode, which also turns on the JSON mode without a schema.
        instruction = ai.InstructionPart(INSTRUCTION % dumps(request.output_schema))
        parameters.instruction_parts = ai.InstructionPart.sorted([*(parameters.instruction_parts or ()), instruction])
    else:
        parameters.output_mode = "native" if model.profile.get("supports_json_schema_output") else "prompted"
        parameters.output_object = OutputObjectDefinition(request.output_schema, name="answer")
