"""Finds files that a process wrote to storage, and whose rows it never committed because it died.

The mark is a file, since a row would be rolled back with the tool's transaction or deleted with its thread.
"""

import uuid
from contextlib import suppress
from datetime import timedelta

from django.core.files.base import ContentFile
from django.core.files.storage import Storage
from django.utils import timezone

from agentenkit.models import Attachment

MARKS = "agentenkit/unsaved"
# A younger file may still get its row.
GRACE = timedelta(hours=1)


def mark(thread_id: uuid.UUID) -> str:
    """Call it before writing a thread's files, and `unmark` once they are committed or deleted."""
    return _storage().save(f"{MARKS}/{thread_id}.{uuid.uuid4().hex}", ContentFile(b"-"))


def unmark(name: str) -> None:
    _storage().delete(name)


def delete() -> None:
    for name in _older(MARKS, 2 * GRACE):
        thread_id = uuid.UUID(name.removeprefix(f"{MARKS}/")[:36])
        stored = _older(f"agentenkit/{thread_id}", GRACE)
        saved = {
            each for row in Attachment.objects.filter(thread=thread_id) for each in (row.file.name, row.prepared.name)
        }
        for unsaved in set(stored) - saved:
            _storage().delete(unsaved)
        unmark(name)


def _older(folder: str, age: timedelta) -> list[str]:
    storage, found = _storage(), []
    # Not every storage can list its files.
    with suppress(FileNotFoundError, NotImplementedError):
        for name in storage.listdir(folder)[1]:
            with suppress(FileNotFoundError):
                if storage.get_modified_time(f"{folder}/{name}") < timezone.now() - age:
                    found.append(f"{folder}/{name}")
    return found


def _storage() -> Storage:
    return Attachment.file.field.storage
