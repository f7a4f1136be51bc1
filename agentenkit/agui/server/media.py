"""The files of a user's message."""

import mimetypes
from dataclasses import replace

from ag_ui import core

from agentenkit.actions import Upload, attachments
from agentenkit.api.parsers import uploads_from

MediaPart = core.ImagePart | core.DocumentPart | core.AudioPart | core.VideoPart


def uploads_in(user_message: core.UserMessage) -> list[Upload]:
    """As the protocol asks, a message goes on without media that cannot be used. A file past a limit is refused."""
    content = user_message.content
    parts = [] if isinstance(content, str) else [each for each in content if isinstance(each, MediaPart)]
    attachments.check_count(len(parts))
    uploads = uploads_from([_file(part) for part in parts])
    for upload in uploads:
        attachments.check_size(upload)
    return [
        replace(upload, optional=True)
        if upload.data or attachments.WEB_URL.fullmatch(upload.url)
        else Upload(upload.name, optional=True, problem="empty" if isinstance(part.source, core.DataSource) else "kind")
        for part, upload in zip(parts, uploads, strict=True)
    ]


def _file(part: MediaPart) -> tuple[str, str, str]:
    source, given = part.source, isinstance(part.metadata, dict) and part.metadata.get("filename")
    name = given if isinstance(given, str) else ""
    if isinstance(source, core.DataSource):
        return f"data:;base64,{source.value}", source.mime_type, name
    if isinstance(source, core.UrlSource):
        return source.value, source.mime_type or _type_of(source.value), name
    # A provider's handle for a file, which only that provider's account can open.
    return "", "", name


def _type_of(url: str) -> str:
    """The protocol lets a link leave its type out."""
    extension = url.partition("#")[0].partition("?")[0][-5:].rpartition(".")[2]
    return mimetypes.guess_type(f"file.{extension}", strict=False)[0] or ""
