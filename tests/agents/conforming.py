"""The tools that MCP's conformance suite calls by name."""

import time
from dataclasses import replace

from django.core.files.base import ContentFile

from agentenkit import Agent, ToolError, ToolResult, tool
from tests.agents.served import picture

SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"$anchor": "addressDef", "type": "object"}},
    "properties": {"name": {"type": "string"}, "address": {"$ref": "#/$defs/address"}},
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"required": ["name"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}


def simple_text() -> str:
    """Gives a text."""
    return "This is a simple text response for testing."


def with_files(*makers):
    def function() -> ToolResult:
        """Gives files."""
        return ToolResult("Attached.", files=[make() for make in makers])

    return function


def text_file():
    return ContentFile("Some text.", name="some.txt")


def sound():
    return ContentFile(b"RIFF\x24\0\0\0WAVEfmt \x10\0\0\0\1\0\1\0" + bytes(24), name="beep.wav")


def failing() -> str:
    """Fails."""
    raise ToolError("This tool intentionally returns an error for testing")


@tool
def greet(name: str = "") -> str:
    """Greets."""
    return f"Hello, {name}!"


@tool(read_only=True, timeout=120)
def slow_compute(seconds: float = 0, label: str = "") -> str:
    """Takes its time."""
    time.sleep(seconds)
    return f"Done: {label}"


class Conforming(Agent):
    name = "served_conforming"
    access = "users"
    serve_mcp = True
    tools = [
        tool(simple_text, name="test_simple_text"),
        tool(with_files(picture), name="test_image_content"),
        tool(with_files(sound), name="test_audio_content"),
        tool(with_files(text_file), name="test_embedded_resource"),
        tool(with_files(picture, text_file), name="test_multiple_content_types"),
        tool(failing, name="test_error_handling"),
        tool(failing, name="failing_job"),
        replace(greet, name="json_schema_2020_12_tool", schema=SCHEMA),
        greet,
        slow_compute,
    ]
