"""What an approver is told of a call that no longer waits for them. They may not be allowed to read its thread."""

from dataclasses import dataclass

from django.utils.translation import gettext as _

from agentenkit import access
from agentenkit.definitions.context import User
from agentenkit.definitions.policy import policy
from agentenkit.models import AuditRecord, ToolCall
from agentenkit.models.tool_call import HUMAN_WAIT_REASONS
from agentenkit.ui.answers import answer_rows

Status, Reason = ToolCall.Status, ToolCall.Reason

DECISIONS = ("approved", "rejected", "answered", "edited")


def why_it_still_waits(call: ToolCall, user: User) -> str:
    """For a call that the user has just approved. After an edit or a deploy, it may need another approval."""
    can_respond = access.can_respond(user, call)
    if can_respond and call.preview and call.edited_arguments is not None:
        message = _("%s has not run: your changes are saved. Please check the new preview.")
    elif can_respond:
        message = _("%s has not run: it has changed since its card was shown. Please look again.")
    elif call.edited_arguments is not None:
        message = _("%s has not run: your changes are saved, but they need someone else's approval.")
    else:
        message = _("%s has not run: it now needs someone else's approval.")
    return message % call.label


@dataclass(frozen=True)
class Outcome:
    """Shows the call's status, but never a result, an error, a reason or someone else's answer."""

    call: ToolCall
    # One of DECISIONS, or "" if nobody has decided.
    decision: str
    is_own: bool
    # Whether a card of this call would show them its arguments, or its question, as they are now.
    may_answer: bool

    @classmethod
    def of(cls, call: ToolCall, user: User) -> "Outcome | None":
        """None unless the user decided on the call, or is one of its approvers."""
        if call.for_owner and call.thread.belongs_to(user):
            # That card is in their chat, and never in their inbox.
            return None
        records = AuditRecord.objects.filter(thread_id=call.thread_id, call_id=call.pk, action__in=DECISIONS)
        decisions = list(records.order_by("-pk").values_list("action", "actor"))
        own = [action for action, actor in decisions if actor == str(user.pk)]
        may_answer = (
            access.can_respond(user, call) and policy().inbox(user, ToolCall.objects.filter(pk=call.pk)).exists()
        )
        if not (own or (may_answer and (decisions or call.reason in HUMAN_WAIT_REASONS))):
            return None
        latest = own or [action for action, _actor in decisions if action != "edited"]
        return cls(call, next(iter(latest), ""), bool(own), may_answer)

    @property
    def shows_arguments(self) -> bool:
        return self.may_answer and self.call.reason != Reason.QUESTION

    @property
    def shows_question(self) -> bool:
        return self.may_answer and self.call.reason == Reason.QUESTION

    @property
    def answer(self) -> list[tuple[str, str]]:
        return answer_rows(self.call) if self.is_own and self.decision == "answered" else []

    @property
    def ending(self) -> str:
        call = self.call
        if call.waits_for_person and not call.overdue:
            if call.reason == Reason.APPROVAL:
                return _("It has not run: it needs someone else's approval.")
            if call.reason == Reason.INTERRUPTED:
                return _("It was interrupted, and waits for someone to check whether it took effect.")
        elif call.reason == Reason.INTERRUPTED and call.status == Status.WAITING:
            return _("Nobody knows whether it took effect.")
        elif call.waits_for_person or (call.status == Status.EXPIRED and call.reason in HUMAN_WAIT_REASONS):
            return _("Nobody answered in time.")
        if call.reason == Reason.QUESTION and self.decision in ("answered", "rejected"):
            return ""
        endings: dict[str, str] = {
            Status.READY: _("It has not run yet."),
            Status.DONE: _("It ran."),
            Status.FAILED: _("It failed."),
            Status.DENIED: _("It was not carried out."),
            Status.EXPIRED: _("It timed out."),
            Status.CANCELLED: _("It was withdrawn."),
            Status.UNKNOWN: _("Nobody knows whether it took effect."),
        }
        return endings.get(call.status, _("It is running."))
