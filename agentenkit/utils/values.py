"""Cleans untrusted text and JSON for storage, and enforces the size limits."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from django.db.models import QuerySet
from django.utils.functional import Promise
from django.utils.translation import gettext as _
from pydantic_core import to_jsonable_python

from agentenkit.conf import config
from agentenkit.errors import Refused

# PostgreSQL refuses NUL and lone surrogates.
UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def clean_text(text: str) -> str:
    """Replace each unstorable character with exactly one other, so that offsets into streamed text stay valid."""
    return UNSTORABLE.sub("\ufffd", text)


def clean_json(value: Any, depth: int = 0) -> Any:
    """Convert to plain JSON by pydantic's rules. An unknown type, such as a model instance, becomes its `str`."""
    if (kind := type(value)) is str:
        return value if value.isprintable() else clean_text(value)
    if kind is int or kind is bool or value is None:
        return value
    if isinstance(value, (str, Promise)):
        return clean_text(str.__str__(value) if isinstance(value, str) else str(value))
    if isinstance(value, int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if not isinstance(value, (dict, list, tuple, QuerySet)):
        return clean_json(to_jsonable_python(value, fallback=str), depth)
    if depth >= config().max_json_depth:
        raise too_deep()
    if isinstance(value, dict):
        return {clean_json(str(key)): clean_json(item, depth + 1) for key, item in value.items()}
    return [clean_json(item, depth + 1) for item in value]


def bounded_json(value: Any, what: str) -> Any:
    """`clean_json`, refused past `MAX_JSON_BYTES`. `what` names the value in the refusal."""
    value = clean_json(value)
    limit = config().max_json_bytes
    if len(dumps(value).encode()) > limit:
        message = _("%(what)s: larger than the limit of %(limit)s bytes.")
        raise Refused(message % {"what": what, "limit": limit}, reason="too_large")
    return value


def same(one: Any, other: Any) -> bool:
    """Compare as JSON values: unlike in Python, true does not equal 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[name], other[name]) for name in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def changed_keys(before: Mapping[str, Any], after: Mapping[str, Any]) -> set[str]:
    """The keys that were added, changed or removed."""
    return {name for name in before.keys() | after.keys() if not same(before.get(name, ...), after.get(name, ...))}


def dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


class WrittenFloat(float):
    """A JSON number whose digits a float does not keep, such as 19.90. A Decimal is made from its `text`."""

    text: str


def read_float(text: str) -> float:
    number = float(text)
    if repr(number) == text or not math.isfinite(number):
        return number
    written = WrittenFloat(number)
    written.text = text
    return written


def loads(text: str | bytes) -> Any:
    try:
        return json.loads(text, parse_float=read_float)
    except RecursionError:
        raise too_deep() from None
    except ValueError as error:
        raise Refused(_("That is not valid JSON: %s") % error, reason="invalid") from None


def too_deep() -> Refused:
    return Refused(_("JSON may be nested %s levels deep at most.") % config().max_json_depth, reason="too_large")
