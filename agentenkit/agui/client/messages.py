"""Our conversation, as the messages of a remote agent's input."""

import base64
from collections import Counter

from ag_ui import core

from agentenkit.agui.client.calls import parsed
from agentenkit.agui.protocol import tool_call
from agentenkit.llm.types import Media, Result, Turn
from agentenkit.models.event import digest
from agentenkit.parts import Call, Reasoning, Text
from agentenkit.utils import values

# Between two of a remote's messages that make one of ours.
SEPARATOR = "\n\n"


def messages_of(turns: list[Turn], resumed: set[str]) -> list[core.Message]:
    """Each keeps its id from one input to the next, for a remote that stores them.

    The remote's own calls get the results that it gave. Those that it is about to resume, `resumed`, get none yet.
    """
    calls = [part for turn in turns for part in turn.parts if isinstance(part, Call)]
    late = {call.provider["of"]: call for call in calls if call.provider.get("kind") == "late"}
    results = {part.id: part for turn in turns for part in turn.parts if isinstance(part, Result)}
    messages: list[core.Message] = []
    seen: Counter[str] = Counter()
    for at, turn in enumerate(turns):
        text = "".join(part.text for part in turn.parts if isinstance(part, Text))
        seen[text] += bool(text) or turn.role != "tool"
        made_id = digest(turn.role, text, seen[text])[:32]
        # A tool turn's text tells of a changed page or subject. It may not follow a call that still has no result.
        if turn.role == "user" or (turn.role == "tool" and text and not (resumed and turn is turns[-1])):
            messages.append(core.UserMessage(id=made_id, content=_content(turn)))
        elif turn.role == "assistant":
            made = [part for part in turn.parts if isinstance(part, Call) and _is_remotes(part)]
            messages += _assistant_messages(turn, made_id, [_call(call, late) for call in made])
            ours = {part.id: part for after in turns[at + 1 : at + 2] for part in after.parts if type(part) is Result}
            for call in made:
                if later := late.get(call.id):
                    messages.append(_result(later, call.id, results.get(later.id)))
                elif call.id not in resumed:
                    messages.append(_result(call, call.id, ours.get(call.id)))
    return messages


def _is_remotes(call: Call) -> bool:
    return not (call.provider.get("made") or call.provider.get("kind") == "late")


def _content(turn: Turn) -> str | list[core.ContentPart]:
    if not any(isinstance(part, Media) for part in turn.parts):
        return SEPARATOR.join(part.text for part in turn.parts if isinstance(part, Text))
    return [_part(part) for part in turn.parts if isinstance(part, Text | Media)]


def _part(part: Text | Media) -> core.ContentPart:
    if isinstance(part, Text):
        return core.TextPart(text=part.text)
    source: core.UrlSource | core.DataSource
    if part.url:
        source = core.UrlSource(value=part.url, mime_type=part.media_type)
    else:
        source = core.DataSource(value=base64.b64encode(part.data).decode(), mime_type=part.media_type)
    return (core.ImagePart if part.media_type.startswith("image/") else core.DocumentPart)(source=source)


def _assistant_messages(
    turn: Turn, made_id: str, calls: list[core.ToolCall]
) -> list[core.ReasoningMessage | core.AssistantMessage]:
    messages: list[core.ReasoningMessage | core.AssistantMessage] = []
    for at, part in enumerate(turn.parts):
        if isinstance(part, Reasoning | Text):
            # In a network, a model may have written it. Its ids repeat, and its reasoning is not the remote's to read.
            facts = {} if "provider_name" in part.provider else part.provider
            about = {"id": facts.get("id", f"{made_id}-{at}"), "encrypted_value": facts.get("sealed")}
            if isinstance(part, Text):
                messages.append(core.AssistantMessage(**about, content=part.text.removeprefix(SEPARATOR)))
            elif "id" in facts:
                messages.append(core.ReasoningMessage(**about, content=part.text))
    if calls:
        parent = next(part.provider.get("parent") for part in turn.parts if isinstance(part, Call))
        holder = next((each for each in reversed(messages) if isinstance(each, core.AssistantMessage)), None)
        if holder is None:
            messages.append(holder := core.AssistantMessage(id=parent or f"{calls[0].id}-message"))
        holder.tool_calls = calls
    return messages


def _call(call: Call, late: dict[str, Call]) -> core.ToolCall:
    """With the arguments that it ran with, which a person may have edited."""
    arguments = late.get(call.id, call).arguments
    return tool_call(call.id, call.name, arguments, encrypted_value=call.provider.get("sealed"))


def _result(call: Call, call_id: str, ours: Result | None) -> core.ToolMessage:
    facts, text = call.provider, ours.text if ours else ""
    if "result" in facts:
        # In the remote's own spelling, unless a guard or a moderator has changed it.
        text = facts["result"] if values.same(parsed(text), parsed(facts["result"])) else text
        return core.ToolMessage(id=facts["result_id"], tool_call_id=call_id, content=text)
    error = text if ours and ours.failed else None
    return core.ToolMessage(id=f"{call_id}-result", tool_call_id=call_id, content=text, error=error)
