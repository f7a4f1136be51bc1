"""Converts what a tool returned to JSON. A part that has no JSON form becomes a note, and the rest is kept."""

import dataclasses
import io
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from django.core.files import File
from django.db.models import Manager, Model, QuerySet
from django.db.models.query import RawQuerySet
from django.utils.functional import Promise
from pydantic_core import to_jsonable_python

from agentenkit.conf import config
from agentenkit.utils import values

logger = logging.getLogger(__name__)

# How many items are read from all of a result's querysets and iterators, which may be endless.
MAX_LAZY_ITEMS = 20_000
CHOOSE_FIELDS = "Choose the fields that the model needs, as with values() or a dict."
USE_FILES = "Return it as ToolResult(…, files=[ContentFile(data, name=…)])."
LISTS = (Sequence, Set, ValuesView)


def as_json(value: Any, tool: str) -> Any:
    """Logs what was left out. Raises only if the value is an iterator that does: that is the tool's own code."""
    converter = _Converter()
    converted = converter.items(value, 0) if _is_iterator(value) else converter.convert(value, 0)
    for hint in converter.hints:
        logger.warning("The tool %s returned %s", tool, hint)
    return converted


def _is_iterator(value: Any) -> bool:
    return isinstance(value, Iterator) and not isinstance(value, io.IOBase)


class _Converter:
    def __init__(self) -> None:
        self.hints: dict[str, None] = {}
        self._lazy_items = MAX_LAZY_ITEMS
        self._max_depth = config().max_json_depth
        # The ids of the values that are being converted, to notice one that holds itself.
        self._open: set[int] = set()

    def convert(self, value: Any, depth: int) -> Any:
        if value is None or isinstance(value, str | int | float | Promise):
            return values.clean_json(value)
        if id(value) in self._open:
            return self._left_out("a value that holds itself")
        self._open.add(id(value))
        try:
            return self._convert(value, depth)
        except Exception:
            logger.exception("A part of a tool's result could not be read.")
            return f"[Left out: a {type(value).__name__} that could not be read.]"
        finally:
            self._open.discard(id(value))

    def _convert(self, value: Any, depth: int) -> Any:
        if isinstance(value, bytes | bytearray | memoryview):
            return self._bytes(bytes(value))
        if isinstance(value, File | io.IOBase):
            name = str(getattr(value, "name", "") or "").rpartition("/")[2]
            return self._left_out(f"the content of the file {values.dumps(name)}", USE_FILES) if value else None
        if isinstance(value, Model):
            # Never its fields: some may be secret, and people see the result too.
            label = value._meta.label_lower
            self.hints[f"an instance of {label}, of which only the key and the str() are given. {CHOOSE_FIELDS}"] = None
            value = {"model": label, "pk": value.pk, "label": str(value)}
        elif hasattr(type(value), "__pydantic_serializer__"):
            value = self._dumped(value, depth)
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        elif isinstance(value, tuple) and hasattr(value, "_asdict"):
            value = value._asdict()
        elif isinstance(value, SimpleNamespace):
            value = vars(value)
        elif isinstance(value, Manager):
            value = value.all()
        elif hasattr(type(value), "to_csv"):
            # A table or series of pandas, whose str() leaves out rows and whose list has no labels.
            value = value.to_csv()
        elif hasattr(type(value), "tolist"):
            # NumPy's arrays and numbers, whose str() leaves out items.
            value = value.tolist()
        if value is None or isinstance(value, str | int | float):
            return values.clean_json(value)
        if not isinstance(value, (Mapping, *LISTS, Iterator, QuerySet, RawQuerySet)):
            return values.clean_json(to_jsonable_python(value, fallback=self._text), depth)
        if depth >= self._max_depth:
            return self._left_out("a value that is nested too deeply")
        if isinstance(value, Mapping):
            return {self._key(key): self.convert(item, depth + 1) for key, item in value.items()}
        return self.items(value, depth)

    def items(self, value: Iterable[Any], depth: int) -> list[Any]:
        if isinstance(value, LISTS) and not isinstance(value, range):
            return [self.convert(item, depth + 1) for item in value]
        items: list[Any] = []
        for item in value[: self._lazy_items + 1] if isinstance(value, QuerySet) else value:
            if not self._lazy_items:
                return [*items, self._left_out(f"more than {MAX_LAZY_ITEMS} items")]
            self._lazy_items -= 1
            items.append(self.convert(item, depth + 1))
        return items

    def _dumped(self, value: Any, depth: int) -> Any:
        """By the model's own rules, which may exclude fields."""
        serializer = value.__pydantic_serializer__
        with suppress(ValueError):
            return serializer.to_python(
                value, mode="json", by_alias=True, fallback=lambda each: self.convert(each, depth + 1)
            )
        return serializer.to_python(value, by_alias=True)

    def _key(self, key: Any) -> str:
        converted = self.convert(key, self._max_depth - 1)
        return converted if isinstance(converted, str) else values.dumps(converted)

    def _bytes(self, data: bytes) -> str:
        with suppress(UnicodeDecodeError):
            if b"\x00" not in data:
                return data.decode()
        return self._left_out(f"{len(data)} bytes of binary data", USE_FILES)

    def _text(self, value: Any) -> str:
        kind = value.__class__
        # A default repr says nothing, and a generated one may list attributes that the author did not choose.
        if kind.__str__ is object.__str__:
            return self._left_out(f"an object of the class {kind.__name__}, which has no JSON form", CHOOSE_FIELDS)
        return str(value)

    def _left_out(self, what: str, hint: str = "") -> str:
        what = values.clean_text(what)
        self.hints[f"{what}. That was left out. {hint}".strip()] = None
        return f"[Left out: {what}.]"
