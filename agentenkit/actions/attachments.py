"""Checks and stores a message's files, each with the copy that models are sent."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from django.core.files import File as DjangoFile
from django.core.files.base import ContentFile
from django.utils.translation import gettext as _

from agentenkit import access
from agentenkit.conf import config
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.files import Unreadable, reading
from agentenkit.files.reading import PDF, TEXT, Prepared
from agentenkit.models import Attachment, Thread
from agentenkit.parts import File
from agentenkit.utils.values import clean_text

logger = logging.getLogger(__name__)

# The types that providers fetch from a URL.
LINKED_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", PDF)
UNKNOWN_TYPE = "application/octet-stream"
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")
WEB_URL = re.compile(r"https?://[^\s\x00-\x1f]{1,4000}")


@dataclass(frozen=True)
class Upload:
    """A file's bytes, or a `url` with its `media_type`, which is handed to the provider and never fetched."""

    name: str
    data: bytes = b""
    url: str = ""
    media_type: str = ""
    # If it cannot be read, the message goes on without it, and the person and the model are told.
    optional: bool = False
    # What is already known to be wrong with it: a key of `files.problems.PROBLEMS`.
    problem: str = ""


def upload_from(file: "DjangoFile[Any]", *, optional: bool = True) -> Upload:
    if not isinstance(file, DjangoFile):
        raise TypeError(f"An attachment must be a Django File, such as ContentFile(data, name=…), not {type(file)}.")
    data = reading.bytes_of(file, config().max_upload_bytes + 1)
    return Upload(reading.name_of(file), data, optional=optional)


def check_count(count: int) -> None:
    if count > config().max_uploads:
        raise Refused(_("A message may have %s files at most.") % config().max_uploads, reason="too_large")


def check_size(upload: Upload) -> None:
    if len(upload.data) > config().max_upload_bytes:
        raise Unreadable("bytes", _name(upload))


def check(upload: Upload, sender: str) -> Prepared:
    """Raises `Unreadable`."""
    name = _name(upload)
    if upload.problem:
        raise Unreadable(upload.problem, name)
    check_size(upload)
    prepared = reading.prepare_for_model(upload.data, name, sender)
    # A model is sent the start of an optional file, and may take a PDF as it is.
    limited = not (upload.optional or prepared.media_type == PDF or prepared.media_type.startswith("image/"))
    if limited and len(prepared.data.decode()) > config().max_text_file_chars:
        raise Unreadable("chars", name)
    return prepared


@contextmanager
def stored(thread: Thread, uploads: Sequence[Upload]) -> Iterator[tuple[list[File], list[Attachment]]]:
    """Store the files, and yield their parts and unsaved rows. If the block raises, the files are deleted."""
    check_count(sum(not upload.optional for upload in uploads))
    parts: list[File] = []
    rows: list[Attachment] = []
    try:
        for position, upload in enumerate(uploads):
            if upload.url:
                parts.append(_link(upload))
                continue
            rows.append(row := Attachment(thread_id=thread.pk, name=_name(upload), media_type=UNKNOWN_TYPE, size=0))
            if position < config().max_uploads:
                _store(row, upload, thread.owner)
            else:
                row.problem = "count"
            parts.append(File(row.name, row.media_type, attachment=str(row.pk)))
        yield parts, rows
    except BaseException:
        for row in rows:
            row.delete_files()
        raise


def _store(row: Attachment, upload: Upload, sender: str) -> None:
    prepared = None
    try:
        prepared = check(upload, sender)
        row.media_type = prepared.media_type
    except Unreadable as error:
        if not upload.optional or error.problem == "busy":
            raise
        row.problem = error.problem
    if row.problem == "bytes" or upload.problem:
        return
    row.size = len(upload.data)
    try:
        row.file.save("upload", ContentFile(upload.data), save=False)
        if prepared and prepared != Prepared(TEXT, upload.data):
            row.prepared.save("upload", ContentFile(prepared.data), save=False)
    # Each storage has errors of its own.
    except Exception as error:
        logger.exception("An attachment could not be written to storage.")
        message = _("“%s” could not be stored. Please try again later.") % row.name
        raise Refused(message, reason="unavailable") from error


def _name(upload: Upload) -> str:
    """One line, so that it is safe in a header."""
    return clean_text(CONTROL.sub(" ", upload.name[-255:]).strip())


def _link(upload: Upload) -> File:
    known = upload.media_type in LINKED_TYPES
    if not (WEB_URL.fullmatch(upload.url) and (known or upload.optional)):
        message = _("A linked file needs an http(s) address and one of these types: %s.")
        raise Refused(message % ", ".join(LINKED_TYPES), reason="invalid")
    return File(_name(upload), upload.media_type if known else UNKNOWN_TYPE, url=clean_text(upload.url))


def open_attachment(user: User, attachment_id: object) -> Attachment:
    """For those who may see its thread, and operators who may read transcripts."""
    attachment = Attachment.objects.filter(pk=access.as_uuid(attachment_id)).first()
    if attachment is None:
        raise access.not_found()
    if not access.can_read_transcript(user, attachment.thread_id):
        access.readable_thread(user, attachment.thread_id)
    return attachment
