"""Converts a value to the form that its schema asks for, where it can mean only one thing.

What fits already is never changed, and what is ambiguous is left for validation to refuse.
"""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from agentenkit.definitions.schemas import Schema
from agentenkit.utils import loose_json
from agentenkit.utils.values import WrittenFloat

# The largest integer that a JavaScript client reads exactly.
MAX_SAFE_INTEGER = 2**53
NOTHING = ("", "null", "None")
# Keys that models put around the whole value. "answer" is the name that we give an output schema.
WRAPPERS = ("arguments", "parameters", "properties", "args", "kwargs", "input", "answer", "response", "result")
# A longer text may be meant as several items.
ONE_ITEM = re.compile(r"""[^\s,;|()\[\]{}"'\u060c\u061b\u3001\uff0c\uff1b]+""")
# In a unit such as mW or kB, the case is the meaning.
UNIT = re.compile(r"[a-z][A-Z][a-z]?")
TYPES = {
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    WrittenFloat: {"number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
}
# A schema without one of these may allow any value, null included.
KNOWN_TYPES = set().union(*TYPES.values())


def respelled(value: Any, schema: Schema, name: str) -> Any:
    """For a call's arguments or a structured answer. `name` is that of the tool or the output model."""
    if schema.types == {"object"}:
        value = _unwrapped(value[0] if isinstance(value, list) and len(value) == 1 else value, schema, name)
    return _walk(value, schema, convert=True)


def with_exact_decimals(value: Any, schema: Schema) -> Any:
    """Each Decimal that a float would change becomes a string, which every database and client keeps as it is."""
    return _walk(value, schema, convert=False)


def has_inexact_number(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(has_inexact_number, value.values() if isinstance(value, dict) else value))
    return isinstance(value, WrittenFloat) or (isinstance(value, int) and abs(value) > MAX_SAFE_INTEGER)


def _digits(number: float) -> str:
    return number.text if isinstance(number, WrittenFloat) else str(number)


def closest(given: str, names: Iterable[Any]) -> str:
    """The one name that differs only in case, or in how its words are joined. Otherwise `given`."""
    wanted = _folded(given)
    found = [name for name in names if isinstance(name, str) and _folded(name) == wanted]
    return found[0] if len(found) == 1 else given


def _folded(name: str) -> str:
    # Only between letters: "-1" is not "1", and "1-2" is not "12".
    return re.sub(r"(?<=[^\W\d_])[ _-](?=[^\W\d_])", "", name.strip()).casefold()


def _walk(value: Any, schema: Schema, *, convert: bool) -> Any:
    if not schema.keywords:
        return value
    if convert:
        value = _converted(value, schema)
    if not isinstance(value, dict | list) and has_inexact_number(value) and schema.is_decimal:
        return _digits(value)
    if option := schema.option_for(value):
        rivals = [each for each in schema.options if each.types == option.types]
        rivals = [each for each in rivals if not isinstance(value, dict) or each.accepts(value)]
        return _walk(value, option, convert=convert and len(rivals) == 1)
    if isinstance(value, list):
        # Where rows are wanted, ["a", "b"] may be one row or two.
        convert &= schema.others.types != {"array"} or len(value) < 2 or all(str(each)[:1] == "[" for each in value)
        return [_walk(item, schema.item(at), convert=convert) for at, item in enumerate(value)]
    if isinstance(value, dict):
        known = schema.properties
        given = _with_known_keys(value, schema) if convert else value
        return {name: _walk(item, known.get(name, schema.others), convert=convert) for name, item in given.items()}
    return value


def _converted(value: Any, schema: Schema) -> Any:
    types = {kind for each in schema.options or [schema] for kind in each.types}
    if isinstance(value, str):
        if schema.nullable and _means_nothing(value, schema):
            return None
        if schema.choices and not UNIT.fullmatch(choice := closest(value, schema.choices)):
            value = choice
    if value is None or not types <= KNOWN_TYPES or types & TYPES[type(value)]:
        return value
    if isinstance(value, str):
        with suppress(TypeError, ValueError):
            parsed = loose_json.parse(value)
            # Not "10 // 2", whose end would be taken for a comment, and not "NaN".
            is_whole = isinstance(parsed, dict | list) or ("//" not in value and abs(parsed) < math.inf)
            if is_whole and types & TYPES[type(parsed)]:
                return parsed
    if types == {"string"} and type(value) in (int, float, WrittenFloat) and "format" not in schema.keywords:
        return _digits(value)
    return [value] if types == {"array"} and _is_one_item(value, schema.others) else value


def _is_one_item(value: Any, item: Schema) -> bool:
    """An empty value may mean an empty list."""
    value = _converted(value, item) if item.types == {"object"} else value
    if isinstance(value, str):
        return bool(ONE_ITEM.fullmatch(value)) and value not in NOTHING
    return bool(value != {})


def _means_nothing(value: Any, schema: Schema) -> bool:
    """Where any text is allowed, "null" is a text."""
    members = schema.options or [schema]
    if value is None:
        allow_null = (each.nullable or each.keywords.get("nullable") or each.types - KNOWN_TYPES for each in members)
        return not any(allow_null)
    if value not in NOTHING or any(closest(value, each.choices) in each.choices for each in members):
        return False
    texts = [each for each in members if ("string" in each.types or each.types - KNOWN_TYPES) and not each.choices]
    return schema.is_decimal or all(each.keywords.get("format") in ("date", "date-time", "uuid") for each in texts)


def _with_known_keys(value: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """Correct the keys, and drop an optional one whose value says that it was left out."""
    known, found = schema.properties, {}
    is_open = schema.keywords.get("additionalProperties") or "patternProperties" in schema.keywords
    for given, item in value.items():
        name = given if given in known or is_open else closest(given, known)
        name = given if name in value or name in found else name
        if name in known:
            is_left_out = name not in schema.required and not known[name].nullable and _means_nothing(item, known[name])
        else:
            # For a tool without parameters, gpt-oss writes {"": {}}.
            is_left_out = not (name or item or is_open)
        if not is_left_out:
            found[name] = item
    return found


def _unwrapped(value: Any, schema: Schema, title: str) -> Any:
    known = schema.properties
    if (
        not isinstance(value, dict)
        or "properties" not in schema.keywords
        or schema.keywords.get("additionalProperties")
    ):
        return value
    # The whole call, as in {"name": "refund", "arguments": {…}}.
    labels = (("name", title), ("type", "function"))
    rest = {key: item for key, item in value.items() if key in known or (key, item) not in labels}
    if len(rest) == 1 and not rest.keys() & known.keys():
        ((key, inner),) = rest.items()
        inner = _converted(inner, schema)
        if closest(key, {*WRAPPERS, title}) in (*WRAPPERS, title) and isinstance(inner, dict):
            return inner if all(closest(each, known) in known for each in inner) else value
    return value
