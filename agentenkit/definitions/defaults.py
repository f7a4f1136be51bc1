"""The defaults that a tool's schema gives to the arguments which a call leaves out, at any depth."""

import json
from collections.abc import Mapping
from typing import Any

from jsonpointer import JsonPointer, JsonPointerException, escape

from agentenkit.definitions.schemas import Schema
from agentenkit.utils import values

# Each item of a list repeats them, and a page may offer a tool with thousands.
MAX_CHARS = 200_000


class Defaults:
    """`found` has each by its JSON pointer into the arguments."""

    def __init__(self, schema: Schema, arguments: dict[str, Any]) -> None:
        self.found: dict[str, Any] = {}
        self._room = MAX_CHARS
        self._collect(schema, arguments, "")

    @property
    def complete(self) -> bool:
        return self._room >= 0

    def _collect(self, schema: Schema, value: Any, pointer: str) -> None:
        if not (schema.keywords and self.complete):
            return
        if option := schema.option_for(value):
            self._collect(option, value, pointer)
        elif isinstance(value, list):
            for index, item in enumerate(value):
                self._collect(schema.others, item, f"{pointer}/{index}")
        elif isinstance(value, dict):
            known = schema.properties
            self._room -= len(known)
            for name, each in known.items():
                if name not in value and "default" in each.keywords and self.complete:
                    key = values.clean_text(f"{pointer}/{escape(name)}")
                    self.found[key] = values.clean_json(each.keywords["default"])
                    self._room -= len(key) + len(repr(self.found[key]))
            for name, item in value.items():
                self._collect(known.get(name, schema.others), item, f"{pointer}/{escape(name)}")


def left_out(arguments: dict[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `defaults` that have a free place in these arguments."""
    return {pointer: value for pointer, value in defaults.items() if _free_place(arguments, pointer)}


def with_defaults(arguments: dict[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    # Not deepcopy, under which equal items of a list may stay one object.
    filled: dict[str, Any] = json.loads(json.dumps(arguments))
    for pointer, value in defaults.items():
        if place := _free_place(filled, pointer):
            place[0][place[1]] = value
    return filled


def keeping_defaults(schema: Schema, arguments: dict[str, Any], shown: Mapping[str, Any] | None) -> dict[str, Any]:
    """The arguments, with each default that was `shown` spelled out if the schema has changed it since.

    The others stay left out, since a tool may treat a value that was given differently from its default.
    """
    if not shown:
        return arguments
    now = Defaults(schema, arguments).found
    return with_defaults(arguments, {key: old for key, old in shown.items() if not values.same(old, now.get(key, ...))})


def _free_place(arguments: dict[str, Any], pointer: str) -> tuple[dict[str, Any], str] | None:
    *path, name = JsonPointer(pointer).get_parts()
    try:
        parent = JsonPointer.from_parts(path).resolve(arguments)
    except JsonPointerException:
        return None
    return (parent, name) if isinstance(parent, dict) and name not in parent else None
