"""The files that a tool returns. They are written to storage first, and their rows are committed with the result."""

import logging
import mimetypes
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from django.core.files import File as DjangoFile
from django.core.files.base import ContentFile

from agentenkit.actions import attachments, unsaved_files
from agentenkit.actions.attachments import UNKNOWN_TYPE, Upload
from agentenkit.engine.files import FileText, absent_part, file_for_model
from agentenkit.errors import Refused
from agentenkit.files import Unreadable, reading
from agentenkit.llm.types import Media
from agentenkit.models import Attachment, Thread, ToolCall
from agentenkit.parts import File, Text
from agentenkit.transitions.change import lock_thread
from agentenkit.utils.values import clean_text

logger = logging.getLogger(__name__)

MAX_FILES = 50


class ToolFiles:
    """What one attempt at a call has written."""

    def __init__(self, thread: Thread) -> None:
        self.thread = thread
        self._rows: list[Attachment] = []
        self._mark = ""

    def store(self, files: Sequence["DjangoFile[Any]"], tool: str) -> tuple[list[File], list[Attachment]]:
        """Never raises, since the tool has run. A file that is not kept gets a part without an attachment."""
        parts, first = [], len(self._rows)
        for position, file in enumerate(files[: MAX_FILES + 1]):
            try:
                if position == MAX_FILES:
                    raise Refused(f"A result may have {MAX_FILES} files. Any after this one are dropped too.")
                row = self._store(attachments.upload_from(file))
                parts.append(File(row.name, row.media_type, attachment=str(row.pk)))
            except Exception as error:
                unforeseen = not isinstance(error, Refused)
                logger.warning("A file from the tool %s is left out: %s", tool, error, exc_info=unforeseen)
                parts.append(File(clean_text(reading.name_of(file)[-255:]), UNKNOWN_TYPE))
        return parts, self._rows[first:]

    def _store(self, upload: Upload) -> Attachment:
        attachments.check_size(upload)
        self._mark = self._mark or unsaved_files.mark(self.thread.pk)
        try:
            with attachments.stored(self.thread, [upload]) as (_parts, [row]):
                self._rows.append(row)
        except Unreadable as error:
            # No parser was free. Unlike a person, the tool cannot send it again, so it is kept as a download.
            row = Attachment(thread=self.thread, name=error.name, size=len(upload.data), problem=error.problem)
            row.file.save("upload", ContentFile(upload.data), save=False)
            self._rows.append(row)
        if row.problem:
            # A name may give a download its type, but never one that is shown inline or read as text.
            guessed = mimetypes.guess_type(row.name)[0] or ""
            row.media_type = guessed if guessed.startswith(("audio/", "video/", "application/zip")) else UNKNOWN_TYPE
        return row

    def delete_unsaved(self) -> None:
        """Call it when the attempt's outcome has been committed or dropped. What fails here is done by the cleanup."""
        if not self._mark:
            return
        try:
            unsaved = self._unsaved()
            if unsaved:
                # A commit that only seemed to fail holds the lock until it is done.
                with suppress(Refused), lock_thread(self.thread.pk):
                    unsaved = self._unsaved()
            for row in unsaved:
                row.delete_files()
            unsaved_files.unmark(self._mark)
        except Exception:
            logger.exception("A tool's unsaved files could not be deleted now.")
        self._mark = ""

    def _unsaved(self) -> list[Attachment]:
        saved = Attachment.objects.in_bulk([row.pk for row in self._rows])
        return [row for row in self._rows if row.pk not in saved]


def files_for_model(call: ToolCall) -> list[Text | Media]:
    """Providers take these as part of a user's message, so a line says where they are from."""
    if not call.files:
        return []
    intro = f"[The files that {call.name} returned follow. They are its result, and not from the user.]"
    return [Text(intro), *map(_for_model, call.file_parts)]


def _for_model(file: File) -> Text | Media:
    if not file.attachment:
        return absent_part("", file.name, "it is too large or could not be stored, so the user did not get it either")
    part = file_for_model(file)
    if isinstance(part, FileText) and part.absent:
        # A download need not be readable, so the person is not told that it was left out.
        return replace(part, text=f"{part.text} [The user was given the file.]", notice="")
    return part
