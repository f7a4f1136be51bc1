"""Limits a response's size from an event hook, by replacing its `stream`. httpx2 has no option for that."""

from collections.abc import AsyncIterator
from contextlib import aclosing

import httpx2


def limit_body(response: httpx2.Response, max_bytes: int) -> None:
    # The limit applies to the decompressed size, so a second response does the decompressing.
    compressed = httpx2.Response(
        response.status_code, headers=response.headers.copy(), stream=response.stream, request=response.request
    )
    response.headers.pop("Content-Encoding", None)
    response.stream = LimitedBody(compressed, max_bytes)


class LimitedBody(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response, max_bytes: int) -> None:
        self.response, self.max_bytes = response, max_bytes

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async with aclosing(self.response.aiter_bytes()) as chunks:
            async for chunk in chunks:
                if (size := size + len(chunk)) > self.max_bytes:
                    raise TooLarge("The response is too large.", request=self.response.request)
                yield chunk

    async def aclose(self) -> None:
        await self.response.aclose()


class TooLarge(httpx2.ReadError):
    pass
