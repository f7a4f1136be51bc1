"""Renders an outcome as a tool's result. A model reads these texts, so they are not translated."""

import logging
from base64 import b64encode
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

from django.http import HttpRequest
from django.urls import NoReverseMatch, reverse
from mcp import types

from agentenkit import feed, web
from agentenkit.conf import config
from agentenkit.errors import Refused
from agentenkit.files.reading import TEXT, image_type
from agentenkit.mcp_server.outcomes import Outcome
from agentenkit.models import Attachment, ToolCall
from agentenkit.utils import values

logger = logging.getLogger(__name__)

NOT_AGAIN = "Do not repeat this call. Call `check` with the id for its outcome."
ADVICE = {
    "working": f"This is still running. {NOT_AGAIN}",
    "waiting": f"This has not finished. Show the user any url: only there can it be answered. {NOT_AGAIN}",
    "handed_over": "A person was asked to take over. Call `check` with the id for their replies, and `ask` to write.",
}
NO_WORKER = f"This is saved, but the site has no worker running. It goes on when one starts. {NOT_AGAIN}"
WITHHELD = "The call succeeded. Its result is private to the site."


def refusal(refused: Refused) -> types.CallToolResult:
    data: dict[str, Any] = {"error": refused.message, "reason": refused.reason}
    if refused.retry_after is not None:
        data["retryAfterSeconds"] = refused.retry_after
    return types.CallToolResult(content=[_text(refused.message)], structured_content=data, is_error=True)


class Renderer:
    def __init__(self, request: HttpRequest) -> None:
        self.request = request

    def result(self, outcome: Outcome) -> types.CallToolResult:
        run, call = outcome.run, outcome.call
        about = {"id": str(run.pk), "threadId": str(run.thread_id), "status": outcome.state}
        if outcome.is_open or outcome.replies is not None:
            result = self._unfinished(outcome, about)
        elif call and call.status == ToolCall.Status.DONE:
            result = self._returned(outcome, call)
        elif call and (outcome.state == "completed" or call.status == ToolCall.Status.UNKNOWN):
            details = call.result if isinstance(call.result, dict) else {}
            text = " ".join(str(details[key]) for key in ("error", "message", "reason") if key in details)
            about["status"] = details.get("status", "failed")
            result = _error(text or "The call failed.", about)
        elif outcome.state == "completed":
            result = self._answer(outcome, about)
        else:
            reason = {"reason": run.error_code} if run.error_code else {}
            result = _error(run.error or "This was stopped before it had a result.", about | reason)
        result.meta = {f"agentenkit/{name}": value for name, value in about.items()}
        return result

    def card_url(self, pending: feed.Pending) -> str:
        return self._url(partial(web.card_path, pending.call)) if pending.call.waits_for_person else ""

    def _url(self, path: Callable[[], str]) -> str:
        try:
            return self.request.build_absolute_uri(path())
        except NoReverseMatch:
            # The site has a client of its own, in place of our pages.
            return config().site_url

    def _unfinished(self, outcome: Outcome, about: dict[str, Any]) -> types.CallToolResult:
        data = dict(about)
        if outcome.state in ADVICE:
            data["message"] = NO_WORKER if outcome.lacks_worker else ADVICE[outcome.state]
        if outcome.pending:
            data["pending"] = [self._pending(each) for each in outcome.pending]
            data |= next(({"url": each["url"]} for each in data["pending"] if "url" in each), {})
        if outcome.replies is not None:
            data["replies"] = [{"role": each.role, "text": each.text} for each in outcome.replies]
        return types.CallToolResult(content=[_text(data)], structured_content=data)

    def _pending(self, pending: feed.Pending) -> dict[str, Any]:
        call = pending.call
        data = {"tool": call.name, "reason": call.reason, "label": pending.label, "url": self.card_url(pending)}
        if pending.can_respond and call.reason == ToolCall.Reason.QUESTION:
            data["question"] = call.wait.get("question", "")
        data["expiresAt"] = call.expires_at.isoformat() if call.expires_at else ""
        return {name: value for name, value in data.items() if value}

    def _returned(self, outcome: Outcome, call: ToolCall) -> types.CallToolResult:
        # Whoever holds the token reads this, so a private result stays private.
        value = call.result if call.served else call.shown_result
        if call.private and not call.served and value is None:
            value = WITHHELD
        data = dict(value) if isinstance(value, dict) else {"result": value}
        content: list[types.ContentBlock] = [] if call.private and value == "" else [_text(value)]
        if call.sources:
            sources = [self._source(each) for each in call.sources]
            data.setdefault("sources", sources)
            content.append(_text({"sources": sources}))
        content += self._files(outcome.run.files if call.files or call.reason == ToolCall.Reason.SUBAGENT else [])
        lost = [file.name for file in call.file_parts if not file.attachment]
        content += [_text(f"The file {name!r} is too large or could not be stored.") for name in lost]
        if call.edited_arguments is not None:
            content.append(_text(f"A person changed this call's arguments to {values.dumps(call.edited_arguments)}."))
        if outcome.run.thread.state != outcome.run.state:
            content.append(_text(f"The state has changed. To go on with it, pass the threadId {call.thread_id}."))
        return types.CallToolResult(content=content, structured_content=data)

    def _answer(self, outcome: Outcome, about: dict[str, Any]) -> types.CallToolResult:
        run = outcome.run
        data = dict(about)
        if run.text and run.definition.output_model:
            data["output"] = values.loads(run.text)
        if sources := run.sources:
            fields = ("number", "title", "url")
            data["sources"] = [self._source({k: v for k, v in asdict(s).items() if k in fields}) for s in sources]
        content = [_text(run.text), *self._files(run.files), _text({k: data[k] for k in data if k != "output"})]
        return types.CallToolResult(content=content, structured_content=data | {"text": run.text})

    def _source(self, source: dict[str, Any]) -> dict[str, Any]:
        return source | {"url": self.request.build_absolute_uri(source["url"])} if source.get("url") else source

    def _files(self, files: list[Attachment]) -> Iterator[types.ContentBlock]:
        """Those that do not fit in MAX_UPLOAD_BYTES together are links, which a person opens in a browser."""
        room = config().max_upload_bytes
        for file in files:
            url = self._url(partial(reverse, "agentenkit:attachment", args=[file.pk])) or f"urn:uuid:{file.pk}"
            data = _read(file) if file.size <= room else None
            if data is not None:
                room -= len(data)
                yield _embedded(file, data, url)
            yield types.ResourceLink(name=file.name, uri=url, mime_type=file.media_type, size=file.size)


def _read(file: Attachment) -> bytes | None:
    try:
        # The prepared copy of an image has a size and a format that models take.
        return file.read(prepared=file.media_type.startswith(("image/", TEXT)))
    # Each storage has errors of its own. The tool has run, so its result must still be given.
    except Exception:
        logger.exception("The attachment %s could not be read from storage.", file.pk)
        return None


def _embedded(file: Attachment, data: bytes, url: str) -> types.ContentBlock:
    if file.media_type == TEXT:
        text = types.TextResourceContents(uri=url, mime_type=TEXT, text=data.decode(errors="replace"))
        return types.EmbeddedResource(resource=text)
    encoded = b64encode(data).decode()
    if file.media_type.startswith("image/"):
        return types.ImageContent(data=encoded, mime_type=image_type(data))
    if file.media_type.startswith("audio/"):
        # Python's name for WAV is audio/x-wav, and the protocol's is audio/wav.
        return types.AudioContent(data=encoded, mime_type=file.media_type.replace("/x-wav", "/wav"))
    return types.EmbeddedResource(resource=types.BlobResourceContents(uri=url, mime_type=file.media_type, blob=encoded))


def _text(value: Any) -> types.TextContent:
    return types.TextContent(text=value if isinstance(value, str) else values.dumps(value))


def _error(text: str, about: dict[str, Any]) -> types.CallToolResult:
    return types.CallToolResult(content=[_text(text)], structured_content=about | {"error": text}, is_error=True)
