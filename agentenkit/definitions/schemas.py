"""Reads the parts of a tool's JSON Schema that cards and `spellings` need. An external schema may be malformed."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from jsonpointer import JsonPointerException, resolve_pointer
from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

# References may be circular.
MAX_HOPS = 8


class MarkDecimals(GenerateJsonSchema):
    """Pydantic's own schema does not tell a Decimal from `float | str`."""

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        return {"anyOf": [{"type": "number", "decimal": True}, {"type": "string"}]}


@dataclass(frozen=True)
class Schema:
    """One value's schema, with its references followed and "or null" taken out."""

    keywords: dict[str, Any]
    root: Any
    nullable: bool = False

    @classmethod
    def of(cls, node: Any, root: Any = None) -> "Schema":
        root = node if root is None else root
        keywords, nullable = _mapping(node), False
        for _hop in range(MAX_HOPS):
            options = _list(keywords.get("anyOf") or keywords.get("oneOf"))
            if isinstance(keywords.get("type"), list):
                options = [{"type": name} for name in keywords.pop("type")]
            others = [option for option in map(_mapping, options) if option.get("type") != "null"]
            nullable |= len(others) < len(options)
            if len(others) == 1:
                keywords = others[0] | {key: value for key, value in keywords.items() if key not in ("anyOf", "oneOf")}
            elif str(keywords.get("$ref")).startswith("#/"):
                keywords = _referenced(root, keywords.pop("$ref")) | keywords
            else:
                keywords |= {"anyOf": others} if others else {}
                break
        return cls(keywords, root, nullable)

    @staticmethod
    @lru_cache(maxsize=512)
    def of_model(model: type[BaseModel]) -> "Schema":
        """For reading values, and not for a provider: it knows `is_decimal`."""
        return Schema.of(model.model_json_schema(schema_generator=MarkDecimals))

    @property
    def is_decimal(self) -> bool:
        return any(each.keywords.get("decimal") is True for each in self.options)

    @property
    def types(self) -> set[str]:
        return {str(_mapping(option).get("type")) for option in _list(self.keywords.get("anyOf")) or [self.keywords]}

    @property
    def choices(self) -> list[Any]:
        if "const" in self.keywords:
            return [self.keywords["const"]]
        return _list(self.keywords.get("enum")) or ([True, False] if self.types == {"boolean"} else [])

    @property
    def required(self) -> list[Any]:
        return _list(self.keywords.get("required"))

    @cached_property
    def properties(self) -> dict[str, "Schema"]:
        return {name: Schema.of(node, self.root) for name, node in _mapping(self.keywords.get("properties")).items()}

    @cached_property
    def others(self) -> "Schema":
        """The schema of a list's items, or of an object's additional properties."""
        return Schema.of(self.keywords.get("items") or self.keywords.get("additionalProperties"), self.root)

    def item(self, index: int) -> "Schema":
        by_position = _list(self.keywords.get("prefixItems"))
        return Schema.of(by_position[index], self.root) if index < len(by_position) else self.others

    @cached_property
    def options(self) -> list["Schema"]:
        return [Schema.of(option, self.root) for option in _list(self.keywords.get("anyOf"))]

    def option_for(self, value: Any) -> "Schema | None":
        """The member of a union that best matches a list or an object: the first that has the most of its keys."""
        kind = "array" if isinstance(value, list) else "object" if isinstance(value, dict) else ""
        members = [each for each in self.options if each.keywords.get("type") == kind and not each.options]
        if kind != "object":
            return next(iter(members), None)
        fitting = [each for each in members if each.accepts(value)]
        return max(fitting, key=lambda each: len(each.properties.keys() & value.keys()), default=None)

    def accepts(self, value: dict[str, Any]) -> bool:
        """Check only required keys and constants, which is enough to tell the members of a union apart."""
        given = [(value[name], each.choices) for name, each in self.properties.items() if name in value]
        has_required = all(str(name) in value for name in self.required)
        return has_required and all(item is None or not choices or item in choices for item, choices in given)


def _referenced(root: Any, reference: str) -> dict[str, Any]:
    try:
        return _mapping(resolve_pointer(root, reference[1:]))
    except (JsonPointerException, TypeError, ValueError):
        return {}


def _mapping(value: Any) -> dict[str, Any]:
    return dict(value) if isinstance(value, dict) else {}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
