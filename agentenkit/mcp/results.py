"""Converts a server's result to what a tool returns."""

import base64
import binascii
import mimetypes
import re
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

from django.core.files.base import ContentFile
from django.utils.translation import gettext as _
from mcp import types

from agentenkit.definitions.tool_results import ToolResult
from agentenkit.errors import Refused, ToolError
from agentenkit.utils import values

DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)?(?:;[\w=-]+)*;base64,([\w+/=\s-]+)")
# A short data URL inside JSON stays, since the model may have to write that JSON back.
SHORT_URL_CHARS = 500
DATA_URL_IN_TEXT = re.compile(rf"data:([\w.+-]+/[\w.+-]+);base64,([\w+/=-]{{{SHORT_URL_CHARS},}})")


def value_of(result: types.CallToolResult) -> Any:
    """Raises `ToolError` if the tool reported an error."""
    media = Media(keep=not result.is_error)
    lines = [media.text_of(block) for block in result.content]
    structured = media.taken_from(result.structured_content)
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    if structured is not None and lines and not _repeats(result.structured_content, texts):
        lines.append(values.dumps(structured))
    value = "\n".join(lines) if lines or structured is None else structured
    if result.is_error:
        raise ToolError((value if isinstance(value, str) else values.dumps(value)) or _("The tool failed."))
    return ToolResult(value, display=value, files=media.files) if media.files else value


def _repeats(structured: Any, texts: list[str]) -> bool:
    """Servers should repeat structured content as text. Many wrap a value that is no object, as in {"result": 5}."""
    is_wrapped = isinstance(structured, dict) and list(structured) in (["result"], ["content"])
    forms = [structured, *(structured.values() if is_wrapped else ())]
    parsed = [_parsed(text) for text in texts]
    return any(values.same(form, each) for form in forms for each in (*texts, *parsed, texts, parsed))


def _parsed(text: str) -> Any:
    with suppress(Refused):
        return values.loads(text)
    return text


class Media:
    """Collects a result's binary content as files, and leaves a note in the place of each."""

    def __init__(self, *, keep: bool) -> None:
        self.keep = keep
        self.files: list[ContentFile[bytes]] = []
        # By their base64, which structured content often repeats.
        self._notes: dict[str, str] = {}

    def text_of(self, block: types.ContentBlock) -> str:
        if isinstance(block, types.TextContent):
            parsed = _parsed(block.text)
            if (taken := self.taken_from(parsed)) == parsed:
                return block.text
            return taken if isinstance(taken, str) else values.dumps(taken)
        if isinstance(block, types.ResourceLink):
            about = f" ({block.description})" if block.description else ""
            return f"{block.name}: {self.taken_from(block.uri)}{about}"
        if not isinstance(block, types.EmbeddedResource):
            return self._add(block.data, block.mime_type)
        if isinstance(block.resource, types.TextResourceContents):
            return block.resource.text
        return self._add(block.resource.blob, block.resource.mime_type, block.resource.uri)

    def taken_from(self, value: Any, depth: int = 0) -> Any:
        """The JSON value without the content blocks, data URLs and repeated base64 in it."""
        if isinstance(value, str):
            if (not depth or len(value) > SHORT_URL_CHARS) and (match := DATA_URL.fullmatch(value)):
                return self._add(match[2], match[1])
            # One inside a field of JSON stays, like a short one: it may be part of a document that is being edited.
            text = value if depth else DATA_URL_IN_TEXT.sub(lambda url: self._add(url[2], url[1]), value)
            return self._notes.get(value, text)
        if depth > 50 or not isinstance(value, dict | list):
            return value
        if isinstance(value, list):
            return [self.taken_from(item, depth + 1) for item in value]
        data = value.get("data") if value.get("type") in ("image", "audio", "blob") else value.get("blob")
        if isinstance(data, str) and isinstance(value.get("mimeType"), str):
            self._add(data, value["mimeType"], str(value.get("uri", "")))
        return {name: self.taken_from(item, depth + 1) for name, item in value.items()}

    def _add(self, encoded: str, media_type: str | None, uri: str = "") -> str:
        if encoded and encoded not in self._notes:
            media_type = media_type or "application/octet-stream"
            path = PurePosixPath(unquote(uri.partition("?")[0]))
            stem = path.stem or f"{media_type.partition('/')[0]}-{len(self.files) + 1}".replace("application", "file")
            name = stem + (path.suffix or mimetypes.guess_extension(media_type) or "")
            try:
                # Some servers send a data URL, the URL alphabet, or no padding.
                data = base64.urlsafe_b64decode(encoded.rpartition(",")[2] + "==")
            except (binascii.Error, ValueError):
                self._notes[encoded] = f"[The file {values.dumps(name)} was left out: it is not valid base64.]"
            else:
                self.files.append(ContentFile(data, name=name))
                self._notes[encoded] = f"[The file {values.dumps(name)}{'' if self.keep else ' was left out.'}]"
        return self._notes.get(encoded, "")
