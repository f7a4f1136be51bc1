"""Corrects how a reply spells its tool calls and its structured answer.

It runs before the guards, so that they, the card, the tool and the model's history all have the same values.
"""

import re
from contextlib import suppress
from dataclasses import replace

from pydantic import BaseModel

from agentenkit.definitions import spellings
from agentenkit.definitions.schemas import Schema
from agentenkit.definitions.tools import Tool
from agentenkit.engine.execution import Execution
from agentenkit.engine.final_answer import strip_code_fence
from agentenkit.errors import Refused
from agentenkit.llm.types import Reply
from agentenkit.parts import Call, Text, text_of
from agentenkit.utils import loose_json, values

# The namespaces in which models are shown their tools, and the control tokens that gpt-oss appends.
AROUND_A_NAME = re.compile(r"^(?:functions?|tools?|default_api)[.:/]|<\|.*|\(\)$", re.DOTALL)


def corrected(execution: Execution, tools: dict[str, Tool], reply: Reply) -> Reply:
    agent = execution.agents[-1]
    if any(isinstance(part, Call) for part in reply.parts):
        parts = [
            _call(part, tools) if isinstance(part, Call) and not agent.get_tool_for(execution.ctx, part) else part
            for part in reply.parts
        ]
        return replace(reply, parts=parts)
    if agent.output_model and not reply.truncated and (output := _output(agent.output_model, text_of(reply.parts))):
        first, *_others = (part for part in reply.parts if isinstance(part, Text))
        rest = [part for part in reply.parts if not isinstance(part, Text)]
        return replace(reply, parts=[*rest, replace(first, text=output)])
    return reply


def _call(call: Call, tools: dict[str, Tool]) -> Call:
    tool = tools.get(call.name) or tools.get(spellings.closest(AROUND_A_NAME.sub("", call.name.strip()), tools))
    if tool is None:
        return call
    if call.arguments.strip() in (*spellings.NOTHING, '""', "[]"):
        return replace(call, name=tool.name, arguments="{}")
    arguments = _respelled(call.arguments, tool.reading_schema, tool.name)
    return replace(call, name=tool.name, arguments=arguments or call.arguments)


def _output(output_model: type[BaseModel], text: str) -> str:
    output = _respelled(_without_thinking(text), Schema.of_model(output_model), output_model.__name__)
    with suppress(ValueError):
        # Where every field has a default, any JSON that a refusal quotes would be valid.
        if output != text and output_model.model_validate_json(output).model_fields_set:
            return output
    return ""


def _without_thinking(text: str) -> str:
    """Some chat templates open the tag themselves, so the reply has only the closing one. JSON may mention either."""
    with suppress(ValueError, RecursionError):
        loose_json.parse(strip_code_fence(text))
        return text
    return text.split("</think>", 1)[-1].partition("<think>")[0]


def _respelled(text: str, schema: Schema, name: str) -> str:
    """The text itself if it needs no correction, and "" if it cannot be read."""
    try:
        value = spellings.respelled(loose_json.find(text), schema, name)
        with suppress(Refused):
            if values.same(value, values.loads(text)):
                return text
        return values.clean_text(values.dumps(value))
    except (ValueError, RecursionError):
        return ""
