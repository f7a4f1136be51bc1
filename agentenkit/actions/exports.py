"""Exports a thread or a user's data as JSON or Markdown, in pieces, so that a large export needs little memory.

An export is safe to give to the user: it leaves out private results, private previews, private state and error details,
and the summary, which is written from those results.
"""

import base64
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from django.db.models import Prefetch, QuerySet
from django.utils.translation import gettext as _

from agentenkit import parts
from agentenkit.actions.erasure import data_of
from agentenkit.db.querysets import in_chunks
from agentenkit.definitions import copies
from agentenkit.definitions.context import User
from agentenkit.models import Attachment, Feedback, Message, Run, Thread, ToolCall
from agentenkit.transitions import message_queue
from agentenkit.utils import values

# Its values are JSON, or iterators of further records.
Record = dict[str, Any]


def user_record(user: User, operator: User) -> Record:
    data = data_of(user, operator)
    # What others asked for in a thread of theirs is the others' data.
    records = data.records.filter(requester__in=[str(user.pk), ""])
    # Only operators see a background trial, and its recording may hold private results.
    threads = data.threads.exclude(trial=Thread.Trial.JOB)
    return {
        "user": {"id": str(user.pk), "name": str(user.get_username())},
        "threads": map(thread_record, in_chunks(threads.order_by("created_at"))),
        "messagesInOtherThreads": _messages(data.messages.filter(redacted=False).order_by("created_at"), data.runs),
        "feedbackInOtherThreads": _feedback(data.feedback),
        "memories": (
            {"text": memory.text, "createdAt": memory.created_at.isoformat()}
            for memory in in_chunks(data.memories.order_by("created_at"))
        ),
        "audit": (
            {
                "action": row.action,
                "target": row.target,
                "content": _public(row.content),
                "at": row.created_at.isoformat(),
            }
            for row in in_chunks(records.order_by("pk"))
        ),
        **{name: iter(each.export(user, operator)) for name, each in copies.registered.items()},
    }


def _public(content: Record) -> Record:
    """An audit record's content without a private preview."""
    return {name: value for name, value in content.items() if name != "preview" or value.get("private") is False}


def thread_record(thread: Thread) -> Record:
    return {
        "id": str(thread.pk),
        "title": thread.title,
        "agent": thread.agent,
        "subject": thread.subject,
        "key": thread.key,
        "createdAt": thread.created_at.isoformat(),
        "sharedState": thread.shared_state,
        "messages": _messages(thread.messages.order_by("seq"), thread.runs.all(), str(thread.user_id or "")),
        "runs": (
            {
                "id": str(run.pk),
                "agent": run.agent,
                "state": run.status,
                "error": run.error,
                "scheduledPrompt": run.scheduled and run.scheduled["prompt"],
                "createdAt": run.created_at.isoformat(),
            }
            for run in in_chunks(thread.runs.order_by("seq"))
        ),
        # Others who may write in the thread gave theirs in private.
        "feedback": _feedback(thread.feedback.filter(rater__in=[thread.owner, ""])),
        "attachments": map(_attachment, thread.attachments.order_by("pk")),
    }


def _messages(messages: QuerySet[Message], runs: QuerySet[Run], owner: str | None = None) -> Iterator[Record]:
    """The messages, and then those that are queued with the runs. Only the `owner` saw their own page."""
    queued = (run.scheduled_message() for run in message_queue.among(runs))
    calls = Prefetch("calls", ToolCall.objects.order_by("position"))
    for message in chain(in_chunks(messages.prefetch_related(calls)), queued):
        yield {
            "id": str(message.pk),
            "role": message.role,
            "agent": message.agent,
            "createdAt": message.created_at.isoformat(),
            "parentToolCallId": str(message.parent_call_id or ""),
            "ending": message.ending,
            "superseded": message.superseded,
            "redacted": message.redacted,
            "queued": message._state.adding,
            "reasoning": parts.reasoning_of(message.content),
            "text": message.text,
            "files": parts.dump(part for part in message.content if isinstance(part, parts.File)),
            "sources": parts.dump(message.sources),
            "effects": parts.dump(part for part in message.content if isinstance(part, parts.Effect)),
            "pageContext": message.context.get("page", "") if message.context.get("user", "") == owner else "",
            "toolCalls": [_call(call) for call in message.calls.all()],
        }


def _call(call: ToolCall) -> Record:
    return {
        "id": str(call.pk),
        "name": call.name,
        "state": call.status,
        "arguments": call.arguments,
        "question": call.wait.get("question"),
        "preview": call.shown_preview(),
        "result": call.shown_result,
        "sources": call.sources,
        "files": call.files,
    }


def _feedback(given: QuerySet[Feedback]) -> Iterator[Record]:
    for row in in_chunks(given.order_by("updated_at")):
        at = row.updated_at.isoformat()
        yield {"messageId": str(row.message_id), "rating": row.rating, "comment": row.comment, "at": at}


def _attachment(attachment: Attachment) -> Record:
    data = None if (content := attachment.read()) is None else base64.b64encode(content).decode()
    return {"id": str(attachment.pk), "name": attachment.name, "mediaType": attachment.media_type, "base64": data}


def as_json(record: Record) -> Iterator[str]:
    for position, (name, value) in enumerate(record.items()):
        yield f"{',' if position else '{'}{values.dumps(name)}:"
        if isinstance(value, Iterator):
            yield "["
            for index, item in enumerate(value):
                yield ",\n" if index else "\n"
                yield from as_json(item)
            yield "]"
        else:
            yield values.dumps(value)
    yield "}"


def as_markdown(record: Record) -> Iterator[str]:
    """Files are only named. All content is in code blocks, so that a viewer shows it as text."""
    if "user" not in record:
        yield from _thread_markdown(record, "#")
        return
    yield f"# {_('User')}\n\n{_fenced(record['user']['name'])}"
    for thread in record["threads"]:
        yield from _thread_markdown(thread, "##")
    yield "## " + _("Messages in other threads") + "\n\n"  # Older xgettext does not look inside an f-string.
    yield from (_message_markdown(message, "###") for message in record["messagesInOtherThreads"])
    yield from _feedback_markdown(record["feedbackInOtherThreads"], "###")
    yield f"## {_('Memories')}\n\n"
    yield from (_fenced(memory["text"]) for memory in record["memories"])
    yield f"## {_('Audit records')}\n\n"
    yield from map(_fenced, record["audit"])
    for name in copies.registered:
        yield f"## {name.capitalize()}\n\n"
        yield from map(_fenced, record[name])


def _thread_markdown(thread: Record, level: str) -> Iterator[str]:
    yield f"{level} {_('Thread')} {thread['id']}\n\n{_fenced(thread['title'])}"
    yield from (_message_markdown(message, f"{level}#") for message in thread["messages"])
    yield from _feedback_markdown(thread["feedback"], f"{level}#")


def _feedback_markdown(given: Iterator[Record], level: str) -> Iterator[str]:
    return (f"{level} {Feedback.Rating(row['rating']).label}, {row['at']}\n\n{_fenced(row)}" for row in given)


def _message_markdown(message: Record, level: str) -> str:
    marks = {
        "parentToolCallId": _("subagent"),
        "superseded": _("superseded"),
        "redacted": _("redacted"),
        "queued": _("queued"),
    }
    heading = [str(Message.Role(message["role"]).label), message["createdAt"]]
    heading += [label for name, label in marks.items() if message[name]]
    heading += [str(Message.Ending(message["ending"]).label)] if message["ending"] else []
    labelled = [(_("Reasoning"), message["reasoning"])] if message["reasoning"] else []
    labelled += [(_("File"), file["url"] or file["name"]) for file in message["files"]]
    labelled += [(_("Sources"), message["sources"])] if message["sources"] else []
    labelled += [(_("Tool call"), call) for call in message["effects"] + message["toolCalls"]]
    rest = "".join(f"{label}:\n\n{_fenced(value)}" for label, value in labelled)
    return f"{level} {', '.join(heading)}\n\n{_fenced(message['text'])}{rest}"


def _fenced(value: Any) -> str:
    """The fence is longer than any run of backticks inside, so that nothing can close it."""
    text = value if isinstance(value, str) else values.dumps(value)
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}\n{text}\n{fence}\n\n" if text else ""


WRITERS = {"json": as_json, "markdown": as_markdown}
