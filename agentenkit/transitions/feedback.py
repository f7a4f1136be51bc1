"""Changes to the ratings of a thread's answers."""

from django.utils import timezone

from agentenkit.models import Event, Feedback, Message, Thread
from agentenkit.transitions import flags
from agentenkit.transitions.change import Change


def rate(change: Change, answer: Message, rater: str, rating: str, comment: str | None) -> Feedback:
    """Without a `comment`, the earlier one stays as long as the rating does."""
    given = answer.feedback.filter(rater=rater).first()
    if given and given.rating == rating and comment in (None, given.comment):
        return given
    given = given or Feedback(thread=change.thread, run_id=answer.run_id, message=answer, rater=rater)
    save = change.add if given._state.adding else change.update
    save(given, rating=rating, comment=comment or "", updated_at=timezone.now())
    change.update(answer, rated=True)
    if rating == Feedback.Rating.DOWN:
        flags.add(change, Thread.Flag.THUMBS_DOWN, answer.run_id)
    else:
        _unflag_if_none_is_down(change)
    change.record(Event.Type.FEEDBACK, message=answer)
    return given


def withdraw(change: Change, answer: Message, rater: str) -> None:
    deleted, _by_model = answer.feedback.filter(rater=rater).delete()
    if deleted:
        _unflag_if_none_is_down(change)
        change.record(Event.Type.FEEDBACK, message=answer)


def _unflag_if_none_is_down(change: Change) -> None:
    if not change.thread.feedback.filter(Feedback.UNREVIEWED_DOWN).exists():
        flags.remove(change, Thread.Flag.THUMBS_DOWN)


def adopt(change: Change, visitor: str, user: str) -> None:
    """A visitor has logged in. Their ratings replace any that they gave the same answers as that user."""
    given = change.thread.feedback.filter(rater=visitor)
    change.thread.feedback.filter(rater=user, message__in=given.values("message")).delete()
    given.update(rater=user)
