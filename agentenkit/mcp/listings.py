"""A server's list of tools, checked and limited, since one tool that a provider refuses would fail every model call."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import regex
from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.protocols import Validator
from jsonschema.validators import extend, validator_for
from mcp import Client, types
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from agentenkit.errors import Refused
from agentenkit.utils import values

logger = logging.getLogger(__name__)

MAX_PAGES = 100
MAX_LISTED = 1000
DESCRIPTION_CHARS = 4000
PATTERN_SECONDS = 0.2


@dataclass(frozen=True)
class ListedTool:
    server: str
    tool: types.Tool

    @property
    def description(self) -> str:
        return values.clean_text((self.tool.description or self.tool.title or "")[:DESCRIPTION_CHARS])

    @cached_property
    def needs_task(self) -> bool:
        """The mcp package cannot call a tool as a task, and the protocol's version of 2026 has dropped them."""
        if needed := bool(self.tool.execution and self.tool.execution.task_support == "required"):
            logger.warning(
                "The tool %r of the MCP server %s is left out: it needs a task.", self.tool.name, self.server
            )
        return needed

    @cached_property
    def schema(self) -> dict[str, Any] | None:
        """None if it cannot be used. Checking is slow, so it is done once, and not on the event loop."""
        try:
            # MCP lets a tool without parameters leave out "properties", which some providers insist on.
            schema: dict[str, Any] = values.bounded_json({"properties": {}} | self.tool.input_schema, "The schema")
            # Without formats, since patterns are JavaScript's and the check would read them as Python's.
            _dialect(schema).check_schema(schema, format_checker=None)  # type: ignore[call-arg]
            resolver = Registry().resolver_with_root(DRAFT202012.create_resource(schema))
            for reference in _references(schema):
                resolver.lookup(reference)
        except (Refused, SchemaError, Unresolvable, ValueError, TypeError, AttributeError) as error:
            message = "The tool %r of the MCP server %s is left out for its schema: %.200r"
            logger.warning(message, self.tool.name, self.server, error)
            return None
        return schema


def problems_in(arguments: dict[str, Any], schema: dict[str, Any]) -> Iterator[ValidationError]:
    """What a pattern that cannot be read here would refuse is left for the server to refuse."""
    # At a reference to a schema that names its dialect, jsonschema would go back to that dialect's own validator.
    unnamed = {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
    # Without a registry of its own, jsonschema fetches whatever a $ref names.
    validator = _with_unicode_patterns(_dialect(schema))(unnamed, registry=Registry())
    with suppress(re.error, regex.error, TimeoutError):
        yield from validator.iter_errors(arguments)


@cache
def _with_unicode_patterns(dialect: type[Validator]) -> type[Validator]:
    """Unlike `re`, `regex` reads JavaScript's \\p{L} and (?<name>…), and has a timeout."""

    def pattern(validator: Validator, pattern: str, value: Any, schema: Any) -> Iterator[ValidationError]:
        if isinstance(value, str) and not regex.search(pattern, value, timeout=PATTERN_SECONDS):
            yield ValidationError(f"{value!r} does not match {pattern!r}")

    extended: type[Validator] = extend(dialect, {"pattern": pattern})  # type: ignore[no-untyped-call]
    return extended


async def fetch(client: Client, server: str) -> list[ListedTool]:
    found: dict[str, ListedTool] = {}
    cursor: str | None = None
    # A cursor that comes again ends the list, and so does None. An empty one does not, by the specification.
    followed: set[str | None] = set()
    while cursor not in followed and len(followed) < MAX_PAGES and len(found) < MAX_LISTED:
        followed.add(cursor)
        page = await client.list_tools(cursor=cursor)
        found |= {tool.name: ListedTool(server, tool) for tool in page.tools[: MAX_LISTED - len(found)]}
        cursor = page.next_cursor
    if cursor not in followed or len(found) == MAX_LISTED:
        logger.warning("The MCP server %s lists too much. Its first %s tools were read.", server, len(found))
    return list(found.values())


def _dialect(schema: dict[str, Any]) -> type[Validator]:
    return validator_for(schema, default=Draft202012Validator)


def _references(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(reference := value.get("$ref"), str):
            yield reference
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _references(item)
