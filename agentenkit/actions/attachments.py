"""Files that people attach. The type is detected from the bytes, never from the name or the declared type."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from django.core.files import File as DjangoFile
from django.core.files.base import ContentFile
from django.utils.encoding import force_bytes
from django.utils.translation import gettext as _

from agentenkit import access
from agentenkit.conf import config
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.models import Attachment, Thread
from agentenkit.parts import File
from agentenkit.utils.values import clean_text

# The types that every provider accepts.
SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
    "application/pdf": re.compile(rb"%PDF-"),
}
TEXT = "text/plain"
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")
WEB_URL = re.compile(r"https?://[^\s\x00-\x1f]{1,4000}")


@dataclass(frozen=True)
class Upload:
    """A file's bytes, or a `url` with its `media_type`, which is handed to the provider and never fetched."""

    name: str
    data: bytes = b""
    url: str = ""
    media_type: str = ""


def upload_from(file: "DjangoFile[Any]") -> Upload:
    """Leaves the host's file as it found it: closed, or open at its start."""
    if not isinstance(file, DjangoFile):
        raise TypeError(f"An attachment must be a Django File, such as ContentFile(data, name=…), not {type(file)}.")
    name, was_closed = PurePath(file.name or "file").name, file.closed
    with file.open("rb") if was_closed else nullcontext():
        check_size(name, file.size)
        data = b"".join(map(force_bytes, file.chunks()))
        file.seek(0)
    return Upload(name, data)


def check_size(name: str, size: int) -> None:
    if size > (limit := config().max_upload_bytes):
        message = _("“%(name)s” is larger than the limit of %(limit)s bytes.")
        raise Refused(message % {"name": name, "limit": limit}, reason="too_large")


@contextmanager
def stored(thread: Thread, uploads: Sequence[Upload]) -> Iterator[tuple[list[File], list[Attachment]]]:
    """Store the files, and yield their parts and unsaved rows. If the block raises, the files are deleted."""
    if len(uploads) > config().max_uploads:
        raise Refused(_("A message may have %s files at most.") % config().max_uploads, reason="too_large")
    checked = [(upload, name := _name(upload), _media_type(upload, name)) for upload in uploads]
    parts, rows = [], []
    try:
        for upload, name, media_type in checked:
            if upload.url:
                parts.append(File(name, media_type, url=clean_text(upload.url)))
                continue
            row = Attachment(thread_id=thread.pk, name=name, media_type=media_type, size=len(upload.data))
            row.file.save("upload", ContentFile(upload.data), save=False)
            rows.append(row)
            parts.append(File(name, media_type, attachment=str(row.pk)))
        yield parts, rows
    except BaseException:
        for row in rows:
            row.file.delete(save=False)
        raise


def _name(upload: Upload) -> str:
    """One line, so that it is safe in a header."""
    return clean_text(CONTROL.sub(" ", upload.name[-255:]).strip())


def _media_type(upload: Upload, name: str) -> str:
    if upload.url:
        if upload.media_type not in SIGNATURES or not WEB_URL.fullmatch(upload.url):
            message = _("A linked file needs an http(s) address and one of these types: %s.")
            raise Refused(message % ", ".join(SIGNATURES), reason="invalid")
        return upload.media_type
    check_size(name, len(upload.data))
    if not upload.data:
        raise Refused(_("“%s” is empty.") % name, reason="invalid")
    if media_type := _by_signature(upload.data):
        return media_type
    if (text := _text(upload.data)) is None:
        message = _("“%s” is not a PNG, JPEG, GIF, WebP, PDF or UTF-8 text file. If it is text, save it as UTF-8.")
        raise Refused(message % name, reason="invalid")
    if len(text) > (limit := config().max_text_file_chars):
        message = _("“%(name)s” is longer than the limit of %(limit)s characters.")
        raise Refused(message % {"name": name, "limit": limit}, reason="too_large")
    return TEXT


def is_usable(upload: Upload) -> bool:
    """Whether it is of a type that models accept, whatever its size."""
    if upload.url:
        return upload.media_type in SIGNATURES
    return bool(_by_signature(upload.data)) or _text(upload.data) is not None


def _by_signature(data: bytes) -> str:
    return next((media_type for media_type, signature in SIGNATURES.items() if signature.match(data)), "")


def _text(data: bytes) -> str | None:
    try:
        return None if b"\x00" in data else data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return None


def open_attachment(user: User, attachment_id: object) -> Attachment:
    """For those who may see its thread, and operators who may read transcripts."""
    attachment = Attachment.objects.filter(pk=access.as_uuid(attachment_id)).first()
    if attachment is None:
        raise access.not_found()
    if not access.can_read_transcript(user, attachment.thread_id):
        access.readable_thread(user, attachment.thread_id)
    return attachment
