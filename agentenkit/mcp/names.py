"""Names that every provider accepts.

A name never depends on what else is listed: a call that was approved yesterday must not reach another tool today.
"""

import re
from hashlib import sha256

from agentenkit.definitions.tools import NAME

# No double underscore, so that the first one in a tool's name ends the server's.
SERVER = re.compile(r"(?=.{1,24}\Z)[A-Za-z][A-Za-z0-9]*([_-][A-Za-z0-9]+)*")


def of_server(*address: str) -> str:
    return f"mcp_{_digest(repr(address))}"


def of_tool(server: str, tool: str) -> str:
    name = f"{server}__{tool}"
    if NAME.fullmatch(name):
        return name
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:55]}_{_digest(tool)}"


def _digest(text: str) -> str:
    return sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]
