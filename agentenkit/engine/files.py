"""What a model is sent for a file of the conversation. It is the same in every turn, so that providers can cache it."""

import logging
from dataclasses import dataclass

from django.core.files.base import ContentFile
from django.db import Error as DatabaseError
from django.utils.translation import gettext as _

from agentenkit.conf import config
from agentenkit.files import Unreadable, reading
from agentenkit.files.problems import describe
from agentenkit.files.reading import PDF, TEXT
from agentenkit.llm.types import Media
from agentenkit.models import Attachment
from agentenkit.parts import File, Text
from agentenkit.utils import values

logger = logging.getLogger(__name__)

# Estimated cost, in bytes of text.
IMAGE_SIZE = 6000
# What a model is told for each problem.
CAUSES = {
    "bytes": "it is too large",
    "unpacked": "it is too large",
    "count": "there are too many files",
    "empty": "it is empty",
    "no_text": "it has no text",
    "damaged": "it is damaged",
    "encrypted": "it is protected by a password",
    "storage": "it is no longer available",
}


@dataclass(frozen=True, slots=True)
class FileMedia(Media):
    # The file's `key`.
    key: str = ""
    # A PDF's text, for a model that does not take the PDF.
    text: str = ""


@dataclass(frozen=True, slots=True)
class FileText(Text):
    key: str = ""
    name: str = ""
    # For the person, if this is not the whole file.
    notice: str = ""
    # Whether the text only says that the file was left out.
    absent: bool = False


def file_for_model(part: File) -> Text | Media:
    """A file that cannot be read becomes a note, since an error would repeat in every later turn."""
    if part.url:
        return FileMedia(part.name, part.media_type, url=part.url, key=part.key)
    row = Attachment.objects.filter(pk=part.attachment).first()
    try:
        if row and row.problem:
            raise Unreadable(row.problem, part.name)
        if row and (data := _prepared(row)) is not None:
            if row.media_type.startswith("image/"):
                return FileMedia(part.name, reading.image_type(data), data, key=part.key)
            if row.media_type != PDF:
                return text_part(part.key, part.name, data.decode("utf-8-sig"))
            if original := row.read():
                return FileMedia(part.name, PDF, original, key=part.key, text=data.decode())
        logger.warning("The attachment %s is gone from storage.", part.attachment)
    except Unreadable as error:
        notice = _("%s It was left out.") % describe(error.problem, part.name)
        return absent_part(part.key, part.name, CAUSES.get(error.problem, "it cannot be read"), notice)
    except DatabaseError:
        raise
    # Each storage has errors of its own.
    except Exception:
        logger.exception("The attachment %s could not be read from storage.", part.attachment)
    notice = _("“%s” could not be read from storage. It was left out.") % part.name
    return absent_part(part.key, part.name, CAUSES["storage"], notice)


def text_part(key: str, name: str, text: str) -> FileText:
    limit, notice = config().max_text_file_chars, ""
    if len(text) > limit:
        text = f"{text[:limit]}\n[Shortened: you see the first {limit} of {len(text)} characters.]"
        notice = _("The assistant reads only the first %(limit)s characters of “%(name)s”.")
        notice %= {"limit": limit, "name": name}
    return FileText(f"[The attached file {values.dumps(name)}:]\n{text}", key=key, name=name, notice=notice)


def absent_part(key: str, name: str, cause: str, notice: str = "", *, address: str = "") -> FileText:
    text = f"[The attached file {values.dumps(name)} was left out: {cause}{address or '.'}]"
    return FileText(text, key=key, name=name, notice=notice, absent=True)


def _prepared(row: Attachment) -> bytes | None:
    """A file from before there were prepared copies gets its copy now."""
    data = row.read(prepared=True)
    if data is None or row.prepared or row.media_type == TEXT:
        return data
    unchanged = Attachment.objects.filter(pk=row.pk, file=row.file.name, prepared="")
    try:
        data = reading.prepare_for_model(data, row.name).data
    except Unreadable as error:
        if error.problem != "busy":
            unchanged.update(problem=error.problem)
        raise
    try:
        row.prepared.save("upload", ContentFile(data), save=False)
    except Exception:
        logger.exception("The prepared copy of the attachment %s could not be stored.", row.pk)
        return data
    if not unchanged.update(prepared=row.prepared.name):
        row.prepared.delete(save=False)
    return data


def media_size(media: Media) -> int:
    """A PDF costs its text and an image of each page. One without text is estimated from its file size."""
    if isinstance(media, FileMedia) and media.text:
        return len(media.text.encode()) + IMAGE_SIZE * (media.text.count("\n## Page ") + 1)
    return IMAGE_SIZE if media.media_type.startswith("image/") else max(IMAGE_SIZE, len(media.data) // 4)
