"""A thread's entries as AG-UI messages, for a client whose copy may differ."""

import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from ag_ui import core

from agentenkit import feed
from agentenkit.agui.protocol import text_in, tool_call
from agentenkit.context import browser_tools
from agentenkit.feed import Entry
from agentenkit.models import Message, Thread
from agentenkit.models.run import CUT_OFF
from agentenkit.parts import File, dump
from agentenkit.utils import values

MEDIA_PARTS: dict[str, Any] = {"image": core.ImagePart, "audio": core.AudioPart, "video": core.VideoPart}


def client_message_id(thread_id: uuid.UUID, message_id: str) -> str:
    """A client's ids may repeat from thread to thread, where ours are unique for each sender."""
    return f"{thread_id}/{message_id}"


def is_sent(entry: Entry) -> bool:
    """Of a subagent's work a client gets the result, the calls that it must run itself, and those with files."""
    call = entry.call
    return not entry.parent_id or (call is not None and (call.source == browser_tools.SOURCE or bool(call.shown_files)))


def cut_off_note(entry: Entry) -> str:
    """The protocol has no mark for an answer that was cut off, so its text says so."""
    is_cut_off = entry.kind == "text" and entry.message and entry.message.ending == Message.Ending.TRUNCATED
    return CUT_OFF if is_cut_off else ""


def metadata(entry: Entry) -> dict[str, Any] | None:
    """The protocol has no citations."""
    return {"agentenkit": {"sources": dump(entry.sources)}} if entry.sources else None


def result_id(call_id: str) -> str:
    return f"{call_id}-result"


def result_content(entry: Entry, files_url: str) -> str | list[core.ContentPart]:
    """Files go by URL, since a client sends all of its messages back with each run."""
    assert entry.call
    result = entry.call.shown_result
    text = "\n".join([result if isinstance(result, str) else values.dumps(result), *entry.lost_files])
    return [core.TextPart(text=text), *(_file_part(file, files_url) for file in entry.files)] if entry.files else text


def _file_part(file: File, files_url: str) -> core.ContentPart:
    source = core.UrlSource(value=files_url + file.attachment, mime_type=file.media_type)
    kind = MEDIA_PARTS.get(file.media_type.partition("/")[0], core.DocumentPart)
    part: core.ContentPart = kind(source=source, metadata={"filename": file.name})
    return part


def stored_messages(
    thread: Thread, seq: int, client_messages: Sequence[core.Message], files_url: str
) -> list[core.Message]:
    """All of the thread as of `seq`. A message that the client made keeps its id and files."""
    results = {each.tool_call_id: each for each in client_messages if isinstance(each, core.ToolMessage)}
    by_id = {each.id: each for each in client_messages if isinstance(each, core.UserMessage)}
    messages: dict[str, core.Message] = {}
    for entry in _entries(thread, seq):
        if call := entry.call:
            parent = messages.setdefault(str(call.message_id), core.AssistantMessage(id=str(call.message_id)))
            assert isinstance(parent, core.AssistantMessage)
            made = tool_call(entry.id, call.name, values.dumps(call.arguments))
            parent.tool_calls = [*(parent.tool_calls or ()), made]
            own = results.get(entry.id) if call.source == browser_tools.SOURCE else None
            # A later result comes as an event, unless it is the client's own.
            if not call.open and (call.seq <= seq or own):
                key = own.id if own else result_id(entry.id)
                messages[key] = core.ToolMessage(
                    id=key, tool_call_id=entry.id, content=result_content(entry, files_url)
                )
        else:
            messages[entry.id] = _message(entry, thread, by_id)
    # A snapshot that has no reasoning leaves the client's as it is, and an answer that streams is sent again whole.
    unfinished = [
        each for each in client_messages if isinstance(each, core.ReasoningMessage) and each.id[:36] in thread.live
    ]
    return [*messages.values(), *(core.ReasoningMessage(id=each.id, content="") for each in unfinished)]


def are_equal(client_messages: Sequence[core.Message], stored: Sequence[core.Message]) -> bool:
    """A client's own system, developer and activity messages make no difference."""
    ours = {each.id: _comparable(each) for each in stored}
    theirs = [each for each in client_messages if each.id in ours or each.role in ("user", "assistant", "tool")]
    return ours == {each.id: _comparable(each) for each in theirs}


def before_first_misplaced(
    client_messages: Sequence[core.Message], stored: list[core.Message]
) -> list[core.Message] | None:
    """The stored messages up to the first whose place the client has given to a later one. None if there is none."""
    places = {each.id: place for place, each in enumerate(stored) if each.role in ("user", "assistant")}
    theirs = [each.id for each in client_messages if each.id in places]
    return next((stored[: places[ours]] for ours, its in zip(places, theirs, strict=False) if ours != its), None)


def _comparable(message: core.Message) -> Any:
    calls = [(each.id, each.function.arguments) for each in getattr(message, "tool_calls", None) or ()]
    return message.role, text_in(message.content or "") if message.role != "activity" else "", calls


def _entries(thread: Thread, seq: int) -> Iterator[Entry]:
    pages = [feed.page_of(thread, seq + 1)]
    while pages[-1].before:
        pages.append(feed.page_of(thread, pages[-1].before))
    return (entry for each in reversed(pages) for entry in each.entries if is_sent(entry))


def _message(entry: Entry, thread: Thread, by_id: dict[str, core.UserMessage]) -> core.Message:
    assert entry.message
    if entry.kind == "reasoning":
        return core.ReasoningMessage(id=entry.id, content=entry.text)
    if entry.role == Message.Role.SYSTEM:
        return core.SystemMessage(id=entry.id, content=entry.text)
    if entry.role != Message.Role.USER:
        return core.AssistantMessage(
            id=entry.id, name=entry.author or None, content=entry.text + cut_off_note(entry), metadata=metadata(entry)
        )
    prefix, given = client_message_id(thread.pk, ""), entry.message.client_message_id
    key = given.removeprefix(prefix) if given.startswith(prefix) else entry.id
    if key in by_id and text_in(by_id[key].content) == entry.text:
        return core.UserMessage(id=key, content=by_id[key].content)
    return core.UserMessage(id=key, content=entry.text)
