"""Turns an error of pydantic_ai, an SDK or the network into a `ModelFailure`."""

import math
import re
from collections.abc import Iterator
from json import JSONDecodeError

import httpx2
from pydantic_ai import exceptions as ai

from agentenkit.conf import ModelConfig
from agentenkit.llm import malformed_calls
from agentenkit.llm.transport import HttpCall
from agentenkit.llm.types import FailureCode, ModelFailure
from agentenkit.utils.values import clean_text

MAX_DETAIL_CHARS = 2000
SECRET_HEADER = re.compile("auth|key|token|secret")
# A shorter one is a placeholder, and removing it would garble the words that contain it.
MIN_SECRET_CHARS = 4

BY_KIND: list[tuple[type[Exception], FailureCode]] = [
    (ai.ContentFilterError, "content"),
    (ai.ModelContextWindowExceededError, "context_length"),
    (ai.ModelQuotaExceededError, "quota"),
    (ai.ModelAuthenticationError, "credentials"),
    (ai.ModelRateLimitError, "rate_limited"),
    (ai.ModelTimeoutError, "timeout"),
    (ai.ModelRequestTimeout, "timeout"),
    (httpx2.TimeoutException, "timeout"),
]
BY_STATUS: dict[int, FailureCode] = {
    401: "credentials",
    402: "quota",
    403: "credentials",
    408: "timeout",
    409: "unavailable",
    429: "rate_limited",
}
CONTENT_CODES = ("content_filter", "content_policy_violation", "invalid_prompt")
# How llama.cpp, LM Studio and other servers that pydantic_ai does not know say that the context is full.
CONTEXT_FULL = re.compile(
    r"exceed_context_size_error|context (size|length|window) (has been |is )?exceeded"
    r"|(exceeds?|longer than|greater than|overflows) (the )?(\w+'s |available |maximum )*(context|model length)",
    re.IGNORECASE,
)


def failure_of(error: Exception, model: ModelConfig, call: HttpCall) -> ModelFailure:
    detail = error.detail if isinstance(error, ModelFailure) else _describe(error)
    for secret in sorted(_secrets(model, call), key=len, reverse=True):
        if len(secret) >= MIN_SECRET_CHARS:
            detail = detail.replace(secret, "[key]")
    wait = getattr(error, "retry_after", None)
    return ModelFailure(
        _code(error, call),
        clean_text(detail[:MAX_DETAIL_CHARS]),
        retry_after=wait if wait is not None and 0 <= wait < math.inf else None,
    )


def _code(error: Exception, call: HttpCall) -> FailureCode:
    if isinstance(error, ModelFailure):
        return error.code
    if getattr(error, "provider_error_code", None) in CONTENT_CODES:
        return "content"
    if malformed_calls.ERROR.search(f"{error} {getattr(error, 'body', '')}"):
        return "malformed_call"
    for kind, code in BY_KIND:
        if isinstance(error, kind):
            return code
    if CONTEXT_FULL.search(f"{error} {getattr(error, 'body', '')}"):
        return "context_length"
    status = error.status_code if isinstance(error, ai.ModelHTTPError) else call.status
    if status and status >= 300:
        return BY_STATUS.get(status, "unavailable" if status >= 500 else "rejected")
    if isinstance(error, ai.ModelRequestRejectedError | ai.UserError):
        return "rejected"
    broken = isinstance(error, ai.ModelConnectionError | httpx2.TransportError | ai.UnexpectedModelBehavior)
    if broken or isinstance(_first_cause(error), JSONDecodeError):
        return "cut" if call.status else "unavailable"
    # What fails before anything is sent, such as an option of the wrong type, would fail again.
    return "unavailable" if call.status or isinstance(error, ai.ModelAPIError) else "rejected"


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.__cause__) if error.__cause__ else error


def _describe(error: BaseException) -> str:
    """The SDKs say only "Connection error", so the first cause is added."""
    cause = _first_cause(error)
    described = f"{type(error).__name__.lstrip('_')}: {error}"
    if isinstance(body := getattr(error, "body", None), dict) and "failed_generation" not in described:
        # Groq's copy of what the model wrote.
        described += f" {body['failed_generation']}" if body.get("failed_generation") else ""
    return f"{described} ({cause})" if isinstance(error, ai.ModelConnectionError) and cause is not error else described


def _secrets(model: ModelConfig, call: HttpCall) -> Iterator[str]:
    if model.api_key:
        yield model.api_key.get_secret_value().strip()
    for name, value in (call.sent_headers or {}).items():
        if SECRET_HEADER.search(name):
            yield value.strip().rpartition(" ")[2]
