from django.utils.translation import gettext_lazy as _

from agentenkit.llm.types import ModelFailure
from agentenkit.transitions.holds import Hold

MODEL_ERROR_MESSAGES = {
    "rate_limited": _("The model is getting too many requests. Please try again in a moment."),
    "unavailable": _("The model is not available right now. Please try again in a moment."),
    "timeout": _("The model took too long to answer. Please try again."),
    "cut": _("The model's answer broke off. Please try again."),
    "credentials": _("The model did not accept this site's credentials. Please tell the site's operators."),
    "quota": _("This site has used up its allowance with the model's provider."),
    "rejected": _("The model could not take this request."),
    "context_length": _("This conversation is too long for the model. Please start a new one."),
    "content": _("The model declined to answer this."),
    "malformed_call": _("The model did not give an answer in the form that is needed."),
}


class Failure(Exception):
    """Fails the run. `message` is shown to the user, and `detail` to operators."""

    def __init__(self, code: str, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.code, self.message, self.detail = code, message, detail


class ModelGaveUp(Failure):
    def __init__(self, last: ModelFailure) -> None:
        super().__init__(f"model_{last.code}", str(MODEL_ERROR_MESSAGES[last.code]), last.detail)
        self.model_code = last.code


class Held(Failure):
    """Ends the lease, and leaves the run queued. Raise it only for a reason that is in `lease.holds`."""

    def __init__(self, hold: Hold) -> None:
        super().__init__(hold.reason.value, str(hold.reason.label))
        self.hold = hold


class EmptyReply(Failure):
    CODE = "empty_reply"

    def __init__(self, *, truncated: bool = False) -> None:
        cut_off = _("The model was cut off before it gave an answer. Please try again.")
        super().__init__(self.CODE, str(cut_off if truncated else _("The model gave no answer. Please try again.")))


class Interrupted(BaseException):
    """The run was stopped or taken over, or the worker is shutting down. `except Exception` must not catch it."""


class SubjectGone(Failure):
    def __init__(self) -> None:
        super().__init__("subject_gone", str(_("What this conversation is about no longer exists.")))
