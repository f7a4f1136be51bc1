"""A server's list of tools, checked and limited, since one tool that a provider refuses would fail every model call."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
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


@dataclass(frozen=True)
class ListedTool:
    server: str
    tool: types.Tool

    @property
    def description(self) -> str:
        return values.clean_text((self.tool.description or self.tool.title or "")[:DESCRIPTION_CHARS])

    @cached_property
    def schema(self) -> dict[str, Any] | None:
        """None if it cannot be used. Checking is slow, so it is done once, and not on the event loop."""
        try:
            # MCP lets a tool without parameters leave out "properties", which some providers insist on.
            schema: dict[str, Any] = values.bounded_json({"properties": {}} | self.tool.input_schema, "The schema")
            _dialect(schema).check_schema(schema)
            resolver = Registry().resolver_with_root(DRAFT202012.create_resource(schema))
            for reference in _references(schema):
                resolver.lookup(reference)
        except (Refused, SchemaError, Unresolvable, ValueError, TypeError, AttributeError) as error:
            message = "The tool %r of the MCP server %s is left out for its schema: %.200r"
            logger.warning(message, self.tool.name, self.server, error)
            return None
        return schema


def validator_of(schema: dict[str, Any]) -> Validator:
    # Without a registry of its own, jsonschema fetches whatever a $ref names.
    return _dialect(schema)(schema, registry=Registry())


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
