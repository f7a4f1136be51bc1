"""Bounds a message from a server where the mcp package does not: in an HTTP body, and in a line from a program."""

import codecs
from collections.abc import AsyncIterator
from contextlib import aclosing
from encodings import utf_8
from typing import TYPE_CHECKING, Any

import httpx2

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

MAX_MESSAGE_BYTES = 16 * 1024 * 1024
# UTF-8 with a limit on lines. The package reads a program's output itself, and lets us choose only the encoding.
LINE_ENCODING = "agentenkit_mcp_lines"


async def limit_body(response: httpx2.Response) -> None:
    """A response hook. An event stream may go on for ever, and the package limits each of its events."""
    if response.is_success and response.headers.get("Content-Type", "").lower().startswith("text/event-stream"):
        return
    # The limit counts what the body unpacks to, so a second response does the unpacking.
    packed = httpx2.Response(
        response.status_code, headers=response.headers.copy(), stream=response.stream, request=response.request
    )
    response.headers.pop("Content-Encoding", None)
    response.stream = LimitedBody(packed)


class LimitedBody(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response) -> None:
        self.response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async with aclosing(self.response.aiter_bytes()) as chunks:
            async for chunk in chunks:
                size += len(chunk)
                if size > MAX_MESSAGE_BYTES:
                    raise TooLarge("The response is too large.", request=self.response.request)
                yield chunk

    async def aclose(self) -> None:
        await self.response.aclose()


class TooLarge(httpx2.ReadError):
    pass


class LineDecoder(utf_8.IncrementalDecoder):
    line_bytes = 0

    def decode(self, input: "ReadableBuffer", final: bool = False) -> str:
        first, *others = bytes(input).split(b"\n")
        self.line_bytes += len(first)
        if self.line_bytes > MAX_MESSAGE_BYTES:
            # The package ends the connection for this kind of error.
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
