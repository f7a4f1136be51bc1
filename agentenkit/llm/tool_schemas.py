"""A tool's schema in a form that every provider accepts, since one that it refuses fails the whole request.

What is taken out is described in words. Arguments are still checked against the tool's own schema.
"""

import re
from functools import lru_cache
from typing import Any

from jsonpointer import resolve_pointer

from agentenkit.utils.values import dumps

Json = dict[str, Any]

# Anthropic and OpenAI refuse these at the top of a schema.
NOT_AT_TOP = ("$ref", "allOf", "anyOf", "oneOf", "not", "enum", "const", "if", "then", "else")
HOLD_SCHEMAS = {"items", "prefixItems", "additionalProperties", "propertyNames", "contains", *NOT_AT_TOP} - {
    "enum",
    "const",
}
HOLD_NAMED_SCHEMAS = {"properties", "patternProperties", "$defs", "definitions"}
CLAUDE_PARAMETER = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def portable(schema: Json, *, for_claude: bool) -> Json:
    try:
        flat = _flattened(schema) if any(keyword in schema for keyword in NOT_AT_TOP) else schema
        plain: Json = {"properties": {}} | _rewritten(flat) | {"type": "object"}
        return _without_odd_names(plain) if for_claude else plain
    except (AttributeError, TypeError, RecursionError):
        # A page may offer a tool whose schema is malformed.
        return _noted({"type": "object", "properties": {}}, f"The arguments must fit: {dumps(schema)}")


def _flattened(schema: Json) -> Json:
    """One object with the properties of all its alternatives."""
    properties, required = _parameters(schema, schema, set())
    flat = {keyword: value for keyword, value in schema.items() if keyword not in NOT_AT_TOP}
    flat |= {"properties": {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in properties.items()}}
    flat |= {"required": required}
    rules = {keyword: schema[keyword] for keyword in NOT_AT_TOP if keyword in schema}
    # Other references may point into the rules that were taken out.
    return _noted(_without_references_to(flat, rules), f"The arguments must also fit: {dumps(rules)}")


def _parameters(node: Any, root: Json, followed: set[str]) -> tuple[dict[str, list[Any]], list[str]]:
    """The schemas that each property may have, and the names that every alternative requires."""
    if not isinstance(node, dict):
        return {}, []
    properties = {name: [each] for name, each in node.get("properties", {}).items()}
    required = list(node.get("required", []))
    parts = [_parameters(each, root, followed) for each in node.get("allOf", [])]
    if (reference := node.get("$ref", "")).startswith("#/") and reference not in followed:
        # Each is followed once, since references may be circular or repeat exponentially.
        followed.add(reference)
        parts.append(_parameters(resolve_pointer(root, reference[1:], None), root, followed))
    required += [name for _properties, names in parts for name in names]
    for options in (node.get("anyOf"), node.get("oneOf"), [node.get("then"), node.get("else")]):
        found = [_parameters(each, root, followed) for each in options or [None]]
        required += [name for name in found[0][1] if all(name in names for _properties, names in found)]
        parts += found
    for more, _names in parts:
        for name in [name for name in more if name not in node.get("properties", {})]:
            known = properties.setdefault(name, [])
            known += [each for each in more[name] if each not in known]
    return properties, list(dict.fromkeys(required))


def _without_references_to(value: Any, removed: Json) -> Any:
    if isinstance(value, list):
        return [_without_references_to(item, removed) for item in value]
    if not isinstance(value, dict):
        return value
    dangles = str(value.get("$ref")).removeprefix("#/").partition("/")[0] in removed
    return {key: _without_references_to(item, removed) for key, item in value.items() if key != "$ref" or not dangles}


def _rewritten(node: Any) -> Any:
    """Providers check a schema as JSON Schema 2020-12, and its patterns with Python's `re`."""
    if isinstance(node, list):
        return [_rewritten(each) for each in node]
    if not isinstance(node, dict):
        return node
    node = dict(node)
    for keyword in node.keys() & HOLD_SCHEMAS:
        node[keyword] = _rewritten(node[keyword])
    for keyword in node.keys() & HOLD_NAMED_SCHEMAS:
        node[keyword] = {name: _rewritten(each) for name, each in node[keyword].items()}
    if "pattern" in node and not _compiles(node["pattern"]):
        pattern = node.pop("pattern")
        node = _noted(node, f"Must match the pattern {pattern}")
    if not all(map(_compiles, node.get("patternProperties", ()))):
        patterns = node.pop("patternProperties")
        node = _noted(node | {"additionalProperties": True}, f"Properties, by pattern: {dumps(patterns)}")
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
    if node.get("type") == "array":
        node.setdefault("items", {})
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    return node


@lru_cache(maxsize=1024)
def _compiles(pattern: str) -> bool:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, FutureWarning):
        return False
    return True


def _without_odd_names(schema: Json) -> Json:
    """Anthropic refuses parameters such as `$filter` and `ids[]`."""
    odd = {name: each for name, each in schema["properties"].items() if not CLAUDE_PARAMETER.fullmatch(name)}
    if not odd:
        return schema
    properties = {name: each for name, each in schema["properties"].items() if name not in odd}
    schema = schema | {"properties": properties, "additionalProperties": True}
    return _noted(schema, f"It also has these properties: {dumps(odd)}")


def _noted(schema: Json, note: str) -> Json:
    return schema | {"description": f"{schema.get('description', '')}\n{note}".strip()}
