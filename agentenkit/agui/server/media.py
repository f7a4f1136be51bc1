"""The files of a user's message."""

import logging
import mimetypes
from collections.abc import Iterable, Iterator

from ag_ui import core

from agentenkit.actions import Upload, attachments
from agentenkit.api.parsers import uploads_from

logger = logging.getLogger(__name__)


def uploads_in(user_message: core.UserMessage) -> list[Upload]:
    """As the protocol asks, unusable media is dropped. A text file that is not UTF-8 is still refused."""
    parts = (
        [] if isinstance(user_message.content, str) else [each for each in user_message.content if each.type != "text"]
    )
    files = list(_files(parts))
    kept = [
        upload
        for upload, (_url, media_type, _name) in zip(uploads_from(files), files, strict=True)
        if attachments.is_usable(upload) or (not upload.url and media_type.startswith("text/"))
    ]
    if len(kept) < len(parts):
        logger.warning("%s part(s) of an AG-UI message were left out: no model takes them.", len(parts) - len(kept))
    return kept


def _files(parts: Iterable[core.ContentPart]) -> Iterator[tuple[str, str, str]]:
    for part in parts:
        if isinstance(part, core.ImagePart | core.DocumentPart):
            source, given = part.source, isinstance(part.metadata, dict) and part.metadata.get("filename")
            name = given if isinstance(given, str) else ""
            if isinstance(source, core.DataSource):
                yield f"data:;base64,{source.value}", source.mime_type, name
            elif isinstance(source, core.UrlSource):
                yield source.value, source.mime_type or _type_of(source.value), name


def _type_of(url: str) -> str:
    """The protocol lets a link leave its type out."""
    extension = url.partition("#")[0].partition("?")[0][-5:].rpartition(".")[2]
    return mimetypes.guess_type(f"file.{extension}", strict=False)[0] or ""
