"""A person rates an answer, and the host's code scores a run."""

import math
from decimal import Decimal
from numbers import Real

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from agentenkit import access
from agentenkit.actions import run_checks
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.models import Feedback, Message, Run, Score
from agentenkit.models.thread import owner_key
from agentenkit.transitions import feedback
from agentenkit.transitions.change import lock_thread
from agentenkit.utils.values import clean_text

NAME_CHARS = 100


def rate(
    user: User, thread_id: object, entry_id: object, rating: str | None, comment: str | None = None
) -> Feedback | None:
    """A `rating` of None withdraws the user's rating and its comment."""
    thread = access.writable_thread(user, thread_id)
    if rating not in (None, *Feedback.Rating.values):
        raise Refused(_("A rating is “up”, “down” or null."), reason="invalid")
    if comment is not None:
        if len(comment) > Feedback.COMMENT_CHARS:
            message = _("A comment may have %s characters at most.")
            raise Refused(message % Feedback.COMMENT_CHARS, reason="too_large")
        comment = clean_text(comment.strip())
    with lock_thread(thread.pk) as change:
        run_checks.check_unlocked(change.thread)
        shown = Message.objects.filter(thread=thread, superseded=False).defer("parts", "provider", "context")
        try:
            answer = shown.get(pk=str(entry_id))
        except (Message.DoesNotExist, ValidationError):
            raise Refused(_("That answer is not in this conversation."), reason="not_found") from None
        if not answer.can_be_rated:
            raise Refused(_("Only the assistant's answers can be rated."), reason="invalid")
        if rating:
            return feedback.rate(change, answer, owner_key(user), rating, comment)
        feedback.withdraw(change, answer, owner_key(user))
        return None


def score_run(run: Run, name: str, value: float | Decimal, comment: str) -> None:
    if not (isinstance(name, str) and 0 < len(name) <= NAME_CHARS):
        raise ValueError(f"A score's name must have 1 to {NAME_CHARS} characters, not {name!r}.")
    if not (isinstance(value, Real | Decimal) and math.isfinite(value)):
        raise ValueError(f"A score's value must be a finite number or a boolean, not {value!r}.")
    if len(comment := clean_text(str(comment or ""))) > Feedback.COMMENT_CHARS:
        raise ValueError(f"A score's comment may have {Feedback.COMMENT_CHARS} characters, not {len(comment)}.")
    if not access.thread_exists(run.thread_id):
        raise access.not_found()
    # The thread is not locked, since a hook or a tool that scores its run would hold the lock until it returns.
    score = Score(thread_id=run.thread_id, run_id=run.pk, name=clean_text(name), value=float(value), comment=comment)
    changed = ["value", "comment"]
    Score.objects.bulk_create([score], update_conflicts=True, unique_fields=["run", "name"], update_fields=changed)
