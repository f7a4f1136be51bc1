from dataclasses import dataclass, field
from typing import Literal

Transport = Literal["stdio", "http", "sse", "websocket"]


@dataclass(frozen=True)
class Endpoint:
    """A server as one user reaches it. Only equal endpoints share a connection and a list of tools."""

    name: str
    transport: Transport
    # Any of these may hold a secret, so logs use the name alone.
    url: str = field(repr=False)
    command: tuple[str, ...] = field(repr=False)
    cwd: str | None = field(repr=False)
    # The headers, or a child's environment.
    credentials: frozenset[tuple[str, str]] = field(repr=False)


class NotSent(Exception):
    """The server did not get the request, or refused it without processing it."""
