from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from django.utils.functional import _StrOrPromise

    from agentenkit.models import Run

HTTP_STATUS = {
    "invalid": 400,
    "too_large": 400,
    "billing": 402,
    "not_found": 404,
    "active_run": 409,
    "conflict": 409,
    "queue_full": 429,
    "rate_limited": 429,
    "too_many_runs": 429,
    "paused": 503,
    "unavailable": 503,
}


class Refused(Exception):
    """An action was refused, and nothing was stored. `message` is safe to show to a person."""

    def __init__(
        self,
        message: "_StrOrPromise",
        *,
        reason: str = "refused",
        retry_after: int | None = None,
        fields: dict[str, list[str]] | None = None,
    ) -> None:
        super().__init__(str(message))
        self.message = str(message)
        self.reason = reason
        self.retry_after = retry_after
        self.fields = fields or {}

    @property
    def status(self) -> int:
        return HTTP_STATUS.get(self.reason, 403)


class RunFailed(Exception):
    """Raised by `Agent.run()`."""

    def __init__(self, run: "Run") -> None:
        super().__init__(run.error)
        self.run = run
        self.reason = run.error_code

    def __reduce__(self) -> tuple[type["RunFailed"], tuple["Run"]]:
        # Celery and Django's parallel test runner pickle exceptions.
        return type(self), (self.run,)


class ToolError(Exception):
    """Raise it in a tool to tell the model, and the person, what went wrong."""


class OutcomeUnknown(Exception):
    """Raise it in a tool that called another system and got no response. The call counts as interrupted."""
