"""Finds the defaults in a tool's schema for the arguments that a call omits, at any depth."""

import json
from collections.abc import Mapping
from typing import Any

from jsonpointer import JsonPointer, JsonPointerException, escape

from agentenkit.definitions.schemas import Schema
from agentenkit.utils import values

# Limits the total size: every item of a list repeats its defaults, and a page's tool may have thousands.
MAX_CHARS = 200_000


class Defaults:
    """`found` maps a JSON pointer into the arguments to its default. `complete` is false if MAX_CHARS was reached."""

    def __init__(self, schema: Schema, arguments: dict[str, Any]) -> None:
        self.found: dict[str, Any] = {}
        self._chars_left = MAX_CHARS
        self._collect(schema, arguments, "")

    @property
    def complete(self) -> bool:
        return self._chars_left >= 0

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
            self._chars_left -= len(known)
            for name, each in known.items():
                if name not in value and "default" in each.keywords and self.complete:
                    key = values.clean_text(f"{pointer}/{escape(name)}")
                    self.found[key] = values.clean_json(each.keywords["default"])
                    self._chars_left -= len(key) + len(repr(self.found[key]))
            for name, item in value.items():
                self._collect(known.get(name, schema.others), item, f"{pointer}/{escape(name)}")


def unset_defaults(arguments: dict[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The `defaults` whose key is missing from the arguments, although its parent object is there."""
    return {pointer: value for pointer, value in defaults.items() if _unset_key(arguments, pointer)}


def with_defaults(arguments: dict[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    # Not deepcopy: an object that is in a list twice would stay one object.
    filled: dict[str, Any] = json.loads(json.dumps(arguments))
    for pointer, value in defaults.items():
        if place := _unset_key(filled, pointer):
            place[0][place[1]] = value
    return filled


def with_shown_defaults(schema: Schema, arguments: dict[str, Any], shown: Mapping[str, Any] | None) -> dict[str, Any]:
    """The arguments, plus each default that a card has `shown` and that the schema has changed since.

    Unchanged defaults stay omitted, since a tool may treat an explicit value differently from its default.
    """
    if not shown:
        return arguments
    now = Defaults(schema, arguments).found
    return with_defaults(arguments, {key: old for key, old in shown.items() if not values.same(old, now.get(key, ...))})


def _unset_key(arguments: dict[str, Any], pointer: str) -> tuple[dict[str, Any], str] | None:
    *path, name = JsonPointer(pointer).get_parts()
    try:
        parent = JsonPointer.from_parts(path).resolve(arguments)
    except JsonPointerException:
        return None
    return (parent, name) if isinstance(parent, dict) and name not in parent else None
