"""Starts a remote agent's run over HTTP."""

from collections.abc import AsyncGenerator, Mapping
from typing import Any

import httpx2
from ag_ui import core

from agentenkit.agui.client.connection import StreamBroken
from agentenkit.agui.client.validation import ProtocolError
from agentenkit.conf import MIB
from agentenkit.errors import Refused
from agentenkit.llm import transport
from agentenkit.llm.types import FailureCode, ModelFailure
from agentenkit.telemetry import url_filter
from agentenkit.utils import values

MAX_EVENT_BYTES = 16 * MIB


async def post(url: str, headers: Mapping[str, str], given: core.RunAgentInput) -> AsyncGenerator[Any]:
    """The events of a run over HTTP. A `ModelFailure` means that it did not begin."""
    transport.current_call.set(transport.HttpCall())
    url_filter.server_name.set("a remote agent")
    body = given.model_dump_json(by_alias=True)
    sent = httpx2.Headers({"Content-Type": "application/json", "Accept": "text/event-stream", **headers}, "utf-8")
    try:
        async with transport.http_client().stream("POST", url, content=body, headers=sent) as response:
            _check_status(response)
            async for event in httpx2.EventSource(response, MAX_EVENT_BYTES):
                if event.data:
                    yield values.loads(event.data)
    except (httpx2.SSEError, Refused) as error:
        raise ProtocolError(str(error)) from None
    except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
        raise ModelFailure("unavailable", f"The remote agent cannot be reached: {error}") from None
    except httpx2.RequestError as error:
        raise StreamBroken(f"The connection broke: {type(error).__name__}.") from None


def _check_status(response: httpx2.Response) -> None:
    # The body stays out, since it may echo a user's headers.
    status, detail = response.status_code, f"The remote agent answered HTTP {response.status_code}."
    if status in (429, 503):
        wait = response.headers.get("Retry-After", "")
        code: FailureCode = "rate_limited" if status == 429 else "unavailable"
        raise ModelFailure(code, detail, retry_after=float(wait) if wait.isdecimal() else None)
    if status >= 500:
        raise StreamBroken(detail)
    if status >= 300:
        raise ModelFailure("credentials" if status in (401, 403) else "rejected", detail)
