"""Listing, renaming and deleting a user's threads."""

from datetime import UTC, datetime
from typing import Any

from django.conf import settings
from django.db.models import Exists, OuterRef, Q
from django.utils import timezone
from django.utils.translation import gettext as _

from agentenkit import access
from agentenkit.actions import run_checks
from agentenkit.definitions import copies
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.models import Message, Run, Thread
from agentenkit.models.search import has_word, split_words
from agentenkit.models.thread import owner_key, subject_key
from agentenkit.transitions import endings, feedback, threads
from agentenkit.transitions.change import lock_thread
from agentenkit.utils.values import clean_text

PAGE_THREADS = 30
TITLE_CHARS = 200
# A thread that holds only another app's tool calls is listed while it needs a person. There may be thousands.
LISTED = (
    Q(run=None)
    | Q(run__direct=False)
    | Q(run__status=Run.Status.WAITING)
    | Q(handed_over_at__isnull=False)
    | Exists(Message.objects.filter(thread=OuterRef("pk"), role=Message.Role.USER, parent_call=None))
)


def list_threads(
    user: User, *, agent: str = "", subject: Any = None, search: str = "", after: str = ""
) -> tuple[list[Thread], str | None]:
    """A page of threads, the last changed first, and what to pass as `after` for the next."""
    found = access.threads(user).select_related("run").defer("summary", "state").order_by("-updated_at", "-pk")
    found = found.filter(LISTED)
    if agent:
        found = found.filter(agent=clean_text(agent))
    if subject is not None:
        found = found.filter(subject=subject_key(subject))
    messages = Message.objects.filter(thread=OuterRef("pk"), superseded=False)
    for word in split_words(clean_text(search.strip()[:TITLE_CHARS])):
        said = Exists(messages.filter(has_word(["text"], word, markdown=True)))
        found = found.filter(has_word(["title"], word, markdown=True) | said)
    if after:
        when, _bar, pk = after.replace(" ", "+").partition("_")
        try:
            updated_at, last = datetime.fromisoformat(when), access.as_uuid(pk)
            if timezone.is_aware(updated_at) != settings.USE_TZ or updated_at.timestamp() < 0:
                raise ValueError(when)
            # Converted inside the try, since it may overflow. PostgreSQL also accepts fewer offsets than Python.
            updated_at = updated_at.astimezone(UTC) if settings.USE_TZ else updated_at
            found = found.filter(Q(updated_at__lt=updated_at) | Q(updated_at=updated_at, pk__lt=last))
        except (ValueError, OverflowError, Refused):
            raise Refused(_("That is not a page of this list."), reason="invalid") from None
    page = list(found[: PAGE_THREADS + 1])
    if len(page) <= PAGE_THREADS:
        return page, None
    return page[:-1], f"{page[-2].updated_at.isoformat()}_{page[-2].pk}"


def latest_thread(user: User, agent: str, subject: Any) -> Thread | None:
    """The user's own, not one that they may merely read."""
    whose = Q(user=user) if user.is_authenticated else Q(visitor=user.key)
    found = access.threads(user).filter(whose, LISTED, agent=agent, subject=subject_key(subject))
    return found.order_by("-updated_at").first()


def rename_thread(user: User, thread_id: object, title: str) -> None:
    thread = access.writable_thread(user, thread_id)
    title = clean_text(" ".join(title.split()))
    if not 0 < len(title) <= TITLE_CHARS:
        raise Refused(_("A title must have 1 to %s characters.") % TITLE_CHARS, reason="invalid")
    with lock_thread(thread.pk) as change:
        run_checks.check_unlocked(change.thread)
        threads.rename(change, title)


def delete_thread(user: User, thread_id: object) -> None:
    thread = access.writable_thread(user, thread_id)
    run_checks.check_unlocked(thread)
    remove_thread(thread)


def remove_thread(thread: Thread) -> None:
    """Cancel its runs, which releases their reserved budget, and delete it. Does not check access."""
    with lock_thread(thread.pk) as change:
        endings.cancel_all(change, scheduled=True)
        for each in copies.registered.values():
            each.of_thread(thread).delete()
            each.redacted(thread)
        change.delete_thread()


def adopt_threads(visitor_key: str, user: User) -> None:
    """A visitor who logs in keeps their threads, and is from now on the requester of their runs."""
    for thread_id in Thread.objects.filter(visitor=visitor_key).exclude(visitor="").values_list("pk", flat=True):
        with lock_thread(thread_id) as change:
            feedback.adopt(change, change.thread.owner, owner_key(user))
            threads.update(change, user=user, visitor="")
            Run.objects.filter(thread=thread_id, user=None, account__startswith="address:").update(user=user)
            Message.objects.filter(thread=thread_id, role=Message.Role.USER, sender=None).update(sender=user)
