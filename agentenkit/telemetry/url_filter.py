"""Keeps a server's URL, which may hold a secret, out of what the libraries log for our connections."""

import logging
import re
from contextvars import ContextVar

LOGGERS = ("httpx2", "mcp.client.sse", "mcp.client.streamable_http")
URL = re.compile(r"\b(?:http|ws)s?://\S+", re.IGNORECASE)

# Set in each task that talks to a server, and inherited by the tasks that it starts. The host's own requests have none.
server_name: ContextVar[str] = ContextVar("agentenkit_server", default="")


def without_urls(text: str) -> str:
    return URL.sub(f"<URL of {server_name.get()}>", text)


def _hide_urls(record: logging.LogRecord) -> bool:
    if server_name.get():
        message = record.getMessage()
        if record.exc_info:
            message += "\n" + logging.Formatter().formatException(record.exc_info)
        record.msg, record.args, record.exc_info = without_urls(message), (), None
    return True


for name in LOGGERS:
    logging.getLogger(name).addFilter(_hide_urls)
