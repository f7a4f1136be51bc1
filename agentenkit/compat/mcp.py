"""Limits the length of a line from a stdio server, and knows the errors that the mcp package makes up.

The mcp package reads the server's output itself and lets us choose only the encoding, so the limit is in a codec.
If the package stops using an incremental decoder, the output is still read as UTF-8, but without the limit.
"""

import codecs
from encodings import utf_8
from typing import Any

MAX_MESSAGE_BYTES = 16 * 1024 * 1024
LINE_ENCODING = "agentenkit_mcp_lines"
# When no readable answer came, the package raises a plain MCPError, as for a server's own. Only its text differs.
NO_ANSWER_MESSAGES = (
    "Connection closed",
    "Failed to parse JSON response",
    "Failed to parse SSE message",
    "HTTP request failed",
    "Redirect to ",
    "SSE stream failed",
    "Server response contains undecodable text",
    "Server returned an error response",
    "Session terminated",
    "Unexpected content type",
    "server answered a request with 202 Accepted",
)
# With the code of a server's ordinary error, -32603, only these count. A proxy may pass on the first with that code.
INTERNAL_NO_ANSWER_MESSAGES = ("Connection closed", "Server returned an error response")


class LineDecoder(utf_8.IncrementalDecoder):
    line_bytes = 0

    def decode(self, input: Any, final: bool = False) -> str:
        first, *others = bytes(input).split(b"\n")
        self.line_bytes += len(first)
        if self.line_bytes > MAX_MESSAGE_BYTES:
            # The mcp package ends the connection for this kind of error.
            raise ConnectionError("The line is too long.")
        if others:
            self.line_bytes = len(others[-1])
        return super().decode(input, final)


def _find_codec(name: str) -> codecs.CodecInfo | None:
    if name != LINE_ENCODING:
        return None
    plain: Any = codecs.lookup("utf-8")
    return codecs.CodecInfo(plain.encode, plain.decode, incrementaldecoder=LineDecoder, name=name)


codecs.register(_find_codec)
