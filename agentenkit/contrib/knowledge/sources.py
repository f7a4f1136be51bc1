"""Reads a row of the host's: its key, its fields and its files."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from hashlib import blake2b
from itertools import groupby
from typing import Any

from django.conf import settings
from django.core.files import File
from django.core.files.storage import FileSystemStorage
from django.db.models import CharField, Manager, Model, QuerySet
from django.utils import timezone, translation

from agentenkit.contrib.knowledge.base import Format, Knowledge
from agentenkit.contrib.knowledge.changes import key_of as key_of
from agentenkit.contrib.knowledge.splitting import Section, guess_format, pdf_pages, sections
from agentenkit.files import Unreadable, to_text

MAX_TITLE_CHARS = 300
# A file is read into memory.
MAX_FILE_MB = 50


def digest(*values: object) -> int:
    return int.from_bytes(blake2b(repr(values).encode(), digest_size=8).digest(), signed=True)


@contextmanager
def default_locale() -> Iterator[None]:
    """A row must read the same in every process, whatever the language and time zone of the current request."""
    with translation.override(settings.LANGUAGE_CODE), timezone.override(None):
        yield


def clean(text: object) -> str:
    """No database stores NUL or half of a surrogate pair."""
    return str(text).replace("\0", "").encode(errors="replace").decode()


def value_of(instance: Any, path: str) -> Any:
    """A field, method or property. A path through a relation to many rows gives a list."""
    name, _, rest = path.partition("__")
    value = getattr(instance, name)
    if isinstance(value, Manager):
        return [value_of(each, rest) if rest else str(each) for each in sorted(value.all(), key=lambda row: row.pk)]
    if rest and value is not None:
        return value_of(value, rest)
    return value() if callable(value) else value


def with_relations(knowledge: Knowledge, rows: QuerySet[Any]) -> QuerySet[Any]:
    """Load what `fields` reach with one query for each relation, and not one for each row."""
    for path in knowledge.fields:
        model = knowledge.model
        relations: list[str] = []
        for name in path.split("__"):
            related = getattr(related_field(model, name), "related_model", None)
            if not related:
                break
            model, relations = related, [*relations, name]
        if relations:
            rows = rows.prefetch_related("__".join(relations))
    return rows


def related_field(model: type[Model], name: str) -> Any:
    """The field or reverse relation behind that attribute, if there is one."""
    fields = {
        getattr(each, "get_accessor_name", lambda: None)() or each.name: each for each in model._meta.get_fields()
    }
    return fields.get(name)


@cache
def _title_field(model: type[Model], fields: tuple[str, ...]) -> str:
    if "title" in fields:
        return "title"
    return fields[0] if len(fields) > 1 and isinstance(related_field(model, fields[0]), CharField) else ""


def title_of(knowledge: Knowledge, instance: Any) -> str:
    name = _title_field(knowledge.model, tuple(knowledge.fields))
    return " ".join(clean(value_of(instance, name) or "").split()) if name else ""


def _flatten(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list | tuple | QuerySet):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _flatten(each)
    elif value or value == 0:
        yield value


def _comparable(value: Any) -> str:
    # Rendering Wagtail's StreamField takes templates and queries.
    return repr(list(value.raw_data)) if hasattr(value, "raw_data") else str(value)


class Source:
    """What a row has to index. Making one reads no file and splits nothing."""

    def __init__(self, knowledge: Knowledge, instance: Any) -> None:
        self.knowledge = knowledge
        self.language = str(knowledge.get_language(instance) or "").lower()[:20]
        title = title_of(knowledge, instance)
        self.title = title[:MAX_TITLE_CHARS]
        skipped = _title_field(knowledge.model, tuple(knowledge.fields)) if title == self.title else ""
        self.values = [
            (value, knowledge.formats.get(name))
            for name in knowledge.fields
            if name != skipped
            for value in _flatten(value_of(instance, name))
        ]
        values = [(_comparable(value), kind) for value, kind in self.values]
        self.digest = digest(self.title, self.language, knowledge.passage_chars, values)
        self.files = [value for value, _kind in self.values if isinstance(value, File)]
        # Why files could not be read, and whether trying again may help.
        self.errors: list[str] = []
        self.retry = False

    def has_remote_files(self) -> bool:
        return not all(isinstance(getattr(file, "storage", None), FileSystemStorage) for file in self.files)

    def files_digest(self) -> int | None:
        """Tells a file that was replaced under the same name. It asks the storage, which may be remote."""
        found: list[object] = []
        for file in self.files:
            # Storages raise errors of their own, and need not know a file's time.
            with suppress(Exception):
                found.append(file.size)
                found.append(file.storage.get_modified_time(file.name).timestamp())  # type: ignore[attr-defined]
        return digest(found) if found else None

    def sections(self) -> list[Section]:
        """Neighbours under the same headings are joined, so that a short field is no passage of its own."""
        found = (section for value, kind in self.values for section in self._sections(value, kind))
        joined = [
            Section("\n\n".join(each.text for each in group), *place) for place, group in groupby(found, self._place)
        ]
        return [each for each in joined if each.text.strip()] or [Section(self.title)]

    def _place(self, section: Section) -> tuple[tuple[str, ...], int | None]:
        repeats_title = section.headings[:1] == (self.title,)
        return section.headings[repeats_title:], section.page

    def _sections(self, value: Any, kind: Format | None) -> Iterator[Section]:
        if isinstance(value, File):
            text = self._read(value)
            if text.startswith("## Page 1\n\n"):
                return pdf_pages(text)
        else:
            text, kind = clean(value), kind or ("html" if hasattr(value, "__html__") else None)
        return sections(text, kind or guess_format(text))

    def _read(self, file: "File[Any]") -> str:
        try:
            if file.size <= MAX_FILE_MB * 2**20:
                return clean(to_text(file))
            self.errors.append(f"{file.name} is larger than the limit of {MAX_FILE_MB} MiB.")
        except Unreadable as error:
            if error.problem != "empty":
                self.errors.append(str(error))
            self.retry |= error.problem == "busy"
        except Exception as error:
            self.errors.append(f"{file.name}: {error!r}")
            self.retry |= not isinstance(error, FileNotFoundError)
        return ""
