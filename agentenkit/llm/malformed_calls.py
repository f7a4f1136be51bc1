"""Recognises a provider's report that it could not parse what the model wrote, and tells the model."""

import re
from dataclasses import replace

from agentenkit.llm.types import ModelFailure, Request, Turn
from agentenkit.parts import Text

# Gemini's and Bedrock's. Gateways pass them on in lower case, or after a prefix.
FINISH_REASON = re.compile(
    "malformed_(function_call|tool_use|model_output|response)|unexpected_tool_call|too_many_tool_calls", re.IGNORECASE
)
# Groq's codes, and the messages of Ollama and llama.cpp, which have no code for it.
ERROR = re.compile(
    "tool_use_failed|output_parse_failed|json_validate_failed|tool call validation failed|malformed_function_call"
    "|error parsing tool call|failed to parse (tool call|input at pos)",
    re.IGNORECASE,
)
NOTE = (
    "[Your last reply was discarded, and nothing in it was run, since a tool call or JSON in it was malformed. "
    "Try again. Call only the tools that you were given, with JSON arguments that fit their schemas. "
    "The provider's report: %s]"
)


def with_report(request: Request, failure: ModelFailure) -> Request:
    return replace(request, turns=[*request.turns, Turn("user", [Text(NOTE % failure.detail)])])
