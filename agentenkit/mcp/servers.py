"""`MCPServer`. Its methods run on a worker's thread, not the event loop, and so may call the host's functions."""

import logging
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from importlib.util import find_spec
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from agentenkit.db import is_transient
from agentenkit.definitions.context import RunContext
from agentenkit.definitions.tool_results import DEFAULT_WAIT, is_permission
from agentenkit.definitions.tools import Approval, Tool
from agentenkit.mcp import names
from agentenkit.mcp.endpoints import Endpoint, Transport

logger = logging.getLogger(__name__)

# A function may return None for a user who has no account on the server.
Credentials = Mapping[str, str] | Callable[[RunContext], Mapping[str, str] | None]


@dataclass(frozen=True, kw_only=True, eq=False)
class MCPServer:
    """The tools of one MCP server, at a `url` or started by a `command`."""

    # Begins the names of its tools. Left empty, it is made from the url or the command.
    name: str = ""
    url: str = field(default="", repr=False)
    # Whether the url speaks the older HTTP+SSE transport.
    sse: bool = False
    headers: Credentials | None = field(default=None, repr=False)
    command: Sequence[str | os.PathLike[str]] = field(default=(), repr=False)
    env: Credentials | None = field(default=None, repr=False)
    cwd: str | os.PathLike[str] | None = None
    # These three name tools as the server does. The server's own hints about safety are ignored.
    allow: Collection[str] | None = None
    approval: Approval | Mapping[str, Approval] = True
    idempotent: bool | Collection[str] = False
    permission: str = ""
    approval_timeout: timedelta = DEFAULT_WAIT
    timeout: float = 30
    connect_timeout: float = 10

    def __post_init__(self) -> None:
        if find_spec("mcp") is None:
            raise _config_error("needs the mcp package", 'Run: pip install "agentenkit[mcp]"')
        self._check_address()
        self._check_rules()
        if not self.name:
            object.__setattr__(self, "name", names.of_server(self.url, *self._command))

    def list_tools(self, ctx: RunContext) -> Sequence[Tool]:
        # The mcp package takes a second to load, which a process that runs no agent should not pay.
        from agentenkit.mcp.tools import tools_of

        endpoint = self._endpoint(ctx)
        return tools_of(self, endpoint) if endpoint else []

    def allows(self, tool: str) -> bool:
        return self.allow is None or tool in self.allow

    def approval_of(self, tool: str) -> Approval:
        return self.approval.get(tool, True) if isinstance(self.approval, Mapping) else self.approval

    def may_repeat(self, tool: str) -> bool:
        return self.idempotent if isinstance(self.idempotent, bool) else tool in self.idempotent

    @property
    def _command(self) -> tuple[str, ...]:
        return tuple(os.fspath(word) for word in self.command)

    @property
    def _transport(self) -> Transport:
        if self.command:
            return "stdio"
        return "websocket" if self.url.startswith("ws") else "sse" if self.sse else "http"

    def _endpoint(self, ctx: RunContext) -> Endpoint | None:
        given = (self.env if self.command else self.headers) or {}
        try:
            credentials = given(ctx) if callable(given) else given
            if credentials is None:
                return None
            if not _is_text(credentials):
                raise TypeError("Return a dict of strings, or None.")
        except Exception as error:
            if is_transient(error):
                raise
            logger.exception("The headers or env function of the MCP server %s failed.", self.name)
            return None
        cwd = os.fspath(self.cwd) if self.cwd else None
        return Endpoint(self.name, self._transport, self.url, self._command, cwd, frozenset(credentials.items()))

    def _check_address(self) -> None:
        if self.name and not names.SERVER.fullmatch(self.name):
            raise _config_error(f"is named {self.name!r}", "Use up to 24 ASCII letters and digits, and single _ or -.")
        if bool(self.url) == bool(self.command):
            raise _config_error("needs either a url or a command", "Give one of the two.")
        if isinstance(self.command, str):
            raise _config_error("has a string for its command", 'Give a list, as in ["node", "server.js"].')
        if self.url and not re.match(r"(http|ws)s?://[^/]", self.url):
            raise _config_error("has a url of an unknown kind", "Begin it with https://, http://, wss:// or ws://.")
        if self.sse and self._transport != "sse":
            raise _config_error("has sse=True without an HTTP url", "Leave sse out.")
        if (self.url and (self.env or self.cwd)) or (self.command and self.headers):
            raise _config_error("has options of another transport", "A url takes headers. A command takes env and cwd.")
        if (given := self.headers or self.env) and not (callable(given) or _is_text(given)):
            raise _config_error("has headers or env that are not all strings", "Is an environment variable unset?")

    def _check_rules(self) -> None:
        if isinstance(self.allow, str | bool) or isinstance(self.idempotent, str):
            raise _config_error("has no list for allow or idempotent", 'List the names, as in ["search"].')
        for rule in self.approval.values() if isinstance(self.approval, Mapping) else [self.approval]:
            if not (isinstance(rule, bool) or callable(rule) or is_permission(rule)):
                raise _config_error(
                    f"has approval={rule!r}", 'Give a bool, a permission ("app.codename") or a function.'
                )
        if self.permission and not is_permission(self.permission):
            raise _config_error(f"has permission={self.permission!r}", 'Write it as "app.codename".')
        if not isinstance(self.approval_timeout, timedelta):
            raise _config_error("has an approval_timeout that is no timedelta", "Write timedelta(hours=4).")
        if not all(isinstance(limit, int | float) and limit > 0 for limit in (self.timeout, self.connect_timeout)):
            raise _config_error("has a wrong timeout or connect_timeout", "Give a number of seconds above zero.")


def _is_text(credentials: Any) -> bool:
    return isinstance(credentials, Mapping) and all(
        isinstance(name, str) and isinstance(value, str) for name, value in credentials.items()
    )


def _config_error(problem: str, hint: str) -> ImproperlyConfigured:
    return ImproperlyConfigured(f"An MCPServer {problem}.\n\tHINT: {hint}")
