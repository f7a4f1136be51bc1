"""A thread's entries and status as JSON. openapi.json describes each data."""

from collections import defaultdict
from datetime import UTC, datetime
from typing import Any

from django.db.models import Q

from agentenkit.api.answer_schema import answer_schema
from agentenkit.conf import config
from agentenkit.feed import Entry, Page, Pending, Snapshot, Status
from agentenkit.models import Feedback, Run, Thread, ToolCall
from agentenkit.parts import File, dump

Json = dict[str, Any]


def utc_iso(at: datetime | None) -> str | None:
    """Without USE_TZ, a time is naive and local, which `astimezone` also assumes."""
    return at.astimezone(UTC).isoformat() if at else None


def history(snapshot: Snapshot, files_url: str, before: int | None = None) -> Json:
    """Makes queries. `before` is the sequence number with which an older page was requested."""
    entries: defaultdict[str, list[Json]] = defaultdict(list)
    for each in snapshot.page.entries:
        entries[each.parent_id].append(entry(each, files_url))
    thread = snapshot.status.thread
    runs = _runs(thread, snapshot.page, before)
    return status(snapshot.status, files_url) | {
        "entries": entries[""],
        "subagents": [_subagent(run, entries[str(run.parent_call_id)]) for run in runs if run.root_id],
        "runs": [_run(run) for run in runs if not run.root_id],
        "sharedState": thread.shared_state,
        "cursor": str(snapshot.cursor),
        "before": snapshot.page.before,
    }


def _runs(thread: Thread, page: Page, before: int | None) -> list[Run]:
    shown = Q(pk__in={each.run_id for each in page.entries if each.run_id})
    begun = Q(root=None, scheduled__isnull=True, seq__range=(page.before or 1, before or thread.seq))
    found = Run.objects.filter(shown | begun, thread=thread).defer("text", "state", "extra", "error_detail")
    # For the latest run, use the copy that was loaded with the thread, so that their statuses agree.
    return [thread.run if thread.run and run == thread.run else run for run in found.order_by("seq")]


def _run(run: Run) -> Json:
    return {
        "id": str(run.pk),
        "state": run.status,
        "startedAt": utc_iso(run.started_at),
        "endedAt": utc_iso(run.ended_at),
        "error": run.error or None,
        "errorCode": run.error_code or None,
    }


def _subagent(run: Run, entries: list[Json]) -> Json:
    return _run(run) | {"agentId": run.agent, "parentToolCallId": str(run.parent_call_id), "entries": entries}


def status(status: Status, files_url: str) -> Json:
    return {
        "thread": thread(status.thread),
        "activity": {"phase": status.phase, "label": status.label, "detail": status.detail},
        "pendingInputs": [pending_input(each) for each in status.pending],
        "queuedMessages": [entry(each, files_url) for each in status.queued],
    }


def thread(thread: Thread) -> Json:
    return {"id": str(thread.pk), "title": thread.title, "state": thread.status}


def listed_thread(listed: Thread) -> Json:
    return thread(listed) | {"updatedAt": utc_iso(listed.updated_at), "agentId": listed.agent}


def pending_input(pending: Pending) -> Json:
    call = pending.call
    data = {
        "toolCallId": str(call.pk),
        "toolName": call.name,
        "toolLabel": call.label,
        "arguments": call.arguments,
        "defaults": call.defaults or {},
        "reason": call.reason,
        "canRespond": pending.can_respond,
        "agentId": call.agent,
        "expiresAt": utc_iso(call.expires_at),
        "label": pending.label,
        "version": call.seq,
    }
    if call.reason == ToolCall.Reason.QUESTION:
        data |= {"question": call.wait["question"], "schema": answer_schema(call)}
    if preview := call.shown_preview(can_respond=pending.can_respond):
        rows = [dict(zip(("label", "before", "after"), row, strict=True)) for row in preview["rows"]]
        data["preview"] = {"title": preview["title"], "rows": rows, "url": preview["url"]}
        if preview["omitted"]:
            data["previewOmittedRows"] = preview["omitted"]
    if call.preview_changed:
        data["previewChanged"] = True
    return data


def usage(thread: Thread) -> Json:
    tokens = {
        "inputTokens": thread.input_tokens,
        "cachedInputTokens": thread.cached_tokens,
        "outputTokens": thread.output_tokens,
        "totalTokens": thread.input_tokens + thread.output_tokens,
        "costMicros": thread.cost_micros,
        "currency": config().currency,
        "unpriced": thread.unpriced,
    }
    return {"tokens": tokens, "context": {"usedTokens": thread.context_tokens, "budgetTokens": thread.context_limit}}


def entry(entry: Entry, files_url: str) -> Json:
    if entry.call:
        parts = _call_parts(entry.call, entry.state) + [{"type": "text", "text": text} for text in entry.lost_files]
    else:
        parts = [{"type": entry.kind, "text": entry.text}] if entry.text else []
    parts += [_file_part(file, files_url) for file in entry.files]
    parts += dump(entry.sources)
    data: Json = {
        "id": entry.id,
        "kind": entry.kind,
        "role": entry.role,
        "text": entry.text,
        "agentId": entry.agent or None,
        "runId": entry.run_id or None,
        "parts": parts,
    }
    if entry.author:
        data["author"] = entry.author
    if entry.feedback:
        data["feedback"] = feedback(entry.feedback)
    if entry.streaming:
        data["streaming"] = True
    elif entry.message and entry.kind == "text":
        fields = {"ending": entry.message.ending, "clientMessageId": entry.message.client_message_id}
        data |= {name: value for name, value in fields.items() if value}
    return data


def feedback(given: Feedback | None) -> Json:
    return {"rating": given.rating, "comment": given.comment} if given else {"rating": None, "comment": ""}


def _call_parts(call: ToolCall, state: str) -> list[Json]:
    ids = {"toolCallId": str(call.pk), "toolName": call.name}
    call_part: Json = {"type": "tool-call", **ids, "toolLabel": call.label, "args": call.arguments, "state": state}
    if call.open:
        return [call_part | {"progress": call.progress} if call.progress else call_part]
    result = {"result": call.shown_result}
    sources = [{"type": "source", "title": each.get("title", ""), "url": each.get("url", "")} for each in call.sources]
    return [call_part | result, {"type": "tool-result", **ids, **result}, *sources]


def _file_part(file: File, files_url: str) -> Json:
    kind = "image" if file.media_type.startswith("image/") else "file"
    return {"type": kind, kind: file.url or files_url + file.attachment, "mimeType": file.media_type, "name": file.name}
