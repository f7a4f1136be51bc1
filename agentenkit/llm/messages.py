"""Our turns as pydantic_ai's messages.

A turn may come from another provider. If this one refused it, every later request of the thread would fail too.
"""

import re
from dataclasses import replace
from itertools import count
from typing import Any

from pydantic_ai import messages as ai
from pydantic_ai.models import Model
from pydantic_core import from_json, to_json

from agentenkit.compat.pydantic_ai import is_a
from agentenkit.conf import ModelConfig
from agentenkit.llm.media import content_of
from agentenkit.llm.types import NATIVE, PAUSED, Media, Result, Turn
from agentenkit.llm.web_search import Replay
from agentenkit.parts import Call, Reasoning, Text

NOT_IN_A_NAME = re.compile("[^A-Za-z0-9_-]")


def messages_of(turns: list[Turn], model: Model, config: ModelConfig) -> list[ai.ModelMessage]:
    messages: list[ai.ModelMessage] = []
    system, numbers = model.system, count()
    looks_up_ids = is_a(model, "OpenAIResponsesModel")
    new_ids: dict[str, str] = {}
    replay, paused = Replay(), False
    for turn in turns:
        if not turn.parts:
            continue
        if turn.role == "assistant":
            own = turn.provider.get("provider_name") == system
            sent = _without_item_ids(turn) if own and looks_up_ids and not _is_self_contained(turn) else turn
            # Another provider's ids may be too long, or repeat. Nine letters and digits suit even Mistral.
            new_ids = {} if own else {p.id: f"call{next(numbers):05}" for p in turn.parts if isinstance(p, Call)}
            # Both of OpenAI's APIs have one name, but only Responses has provider tools, and it stores a URL.
            same_api = own and ("provider_url" in turn.provider) == looks_up_ids
            parts = _ai_parts(sent, new_ids, replay if same_api else None, own=own)
            if paused and own and isinstance(before := messages[-1], ai.ModelResponse):
                parts = [*before.parts, *parts]
                messages.pop()
            fields = {name: value for name, value in _ai_fields(turn.provider).items() if name != PAUSED}
            paused = own and PAUSED in turn.provider
            messages.append(ai.ModelResponse(parts, state="suspended" if paused else "complete", **fields))
        elif messages and isinstance(last := messages[-1], ai.ModelRequest):
            # Some providers insist that the roles alternate.
            last.parts = [*last.parts, *_user_parts(turn, new_ids, model, config)]
        else:
            messages.append(ai.ModelRequest(_user_parts(turn, new_ids, model, config)))
    if turns and PAUSED in turns[-1].provider and not paused:
        # Only the provider that paused can go on in the middle of an answer.
        messages.append(ai.ModelRequest([ai.UserPromptPart("[Go on with your answer.]")]))
    return messages


def json_object(text: str) -> dict[str, Any] | None:
    try:
        # Read twice, since a number too large for a float becomes an infinity, which is not JSON.
        value = from_json(to_json(from_json(text)), allow_inf_nan=False)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _is_self_contained(turn: Turn) -> bool:
    """Whether the Responses API can take the turn's items without having stored them.

    It looks up a reasoning item that lacks its content, and refuses one that no other item follows.
    """
    items = [part.provider for part in turn.parts if isinstance(part, Reasoning) and NATIVE not in part.provider]
    # Of the parts that share an id, one has the content.
    whole = {
        each.get("id") for each in items if each.get("signature") or "raw_content" in each.get("provider_details", {})
    }
    return all(each.get("id") in whole for each in items) and not isinstance(turn.parts[-1], Reasoning)


def _without_item_ids(turn: Turn) -> Turn:
    """Drop every id, since the API refuses an item with an id unless the reasoning before it has one too."""
    parts = [
        replace(part, provider={name: value for name, value in part.provider.items() if name != "id"})
        for part in turn.parts
        if isinstance(part, Text | Reasoning | Call) and NATIVE not in part.provider
    ]
    return replace(turn, parts=[*parts])


def _ai_parts(turn: Turn, new_ids: dict[str, str], replay: Replay | None, *, own: bool) -> list[ai.ModelResponsePart]:
    parts: list[ai.ModelResponsePart] = []
    for part in turn.parts:
        if isinstance(part, Call):
            arguments = json_object(part.arguments or "{}")
            if arguments is None:
                arguments = {"INVALID_JSON": part.arguments}
            call_id = new_ids.get(part.id, part.id)
            parts.append(ai.ToolCallPart(_tool_name(part.name), arguments, call_id, **_ai_fields(part.provider)))
        # Anthropic refuses blank text. Gemini may have put a signature on it.
        elif isinstance(part, Text) and (part.text.strip() or (own and part.provider)):
            text = ai.TextPart(part.text, **_ai_fields(part.provider))
            parts.append(replay.with_citations(text) if replay else text)
        elif isinstance(part, Reasoning) and NATIVE in part.provider:
            parts += replay.part(part.provider) if replay else ()
        elif isinstance(part, Reasoning) and (part.text or part.provider):
            parts.append(ai.ThinkingPart(part.text, **_ai_fields(part.provider)))
    return parts


def _user_parts(turn: Turn, new_ids: dict[str, str], model: Model, config: ModelConfig) -> list[ai.ModelRequestPart]:
    parts: list[ai.ModelRequestPart] = []
    content: list[ai.UserContent] = []
    for part in turn.parts:
        if isinstance(part, Result):
            outcome: Any = "failed" if part.failed else "success"
            text = part.text if part.text.strip() else "[Empty.]"
            parts.append(ai.ToolReturnPart(_tool_name(part.name), text, new_ids.get(part.id, part.id), outcome=outcome))
        elif isinstance(part, Media):
            content.append(content_of(part, model, config))
        elif isinstance(part, Text) and part.text:
            content.append(part.text)
    if content:
        parts.append(ai.UserPromptPart(content[0] if len(content) == 1 and isinstance(content[0], str) else content))
    return parts


def _ai_fields(provider: dict[str, Any]) -> dict[str, Any]:
    """Data from pydantic_ai has a `provider_name`. Other data is a remote agent's or a local model's."""
    return provider if "provider_name" in provider else {}


def _tool_name(name: str) -> str:
    """A model may have called a tool by a name that providers refuse."""
    return NOT_IN_A_NAME.sub("_", name[:64]) or "_"
