"""An operator finds a piece of text in a thread, and removes every copy of it."""

import re
from collections.abc import Collection, Iterator

from django.db import transaction
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_variables

from agentenkit.actions import operator_access
from agentenkit.definitions.context import User
from agentenkit.definitions.policy import MODERATE, READ_TRANSCRIPT
from agentenkit.errors import Refused
from agentenkit.models import Message, Thread
from agentenkit.transitions import text_copies
from agentenkit.transitions.audit import audit
from agentenkit.transitions.change import lock_thread
from agentenkit.transitions.text_copies import Copy
from agentenkit.transitions.text_matching import Scrubber
from agentenkit.utils.values import clean_text, dumps

MIN_CHARS, MAX_CHARS = 3, 1000
MAX_TEXTS = 200

# What is worth looking for without being asked: long numbers, e-mail addresses, and keys of letters and digits.
DIGIT_GROUPS = re.compile(r"\d{1,40}(?:[ -]\d{1,40}){0,7}")
LONG_NUMBER_DIGITS = 9
ADDRESS_OR_KEY = re.compile(r"[\w.+-]{1,64}@[\w.-]{1,200}\w|\b(?=[\w-]{0,200}\d)[A-Za-z][\w-]{15,200}", re.ASCII)


@sensitive_variables()
def find_text(operator: User, thread_id: object, text: str) -> list[Copy]:
    thread = operator_access.thread_for(operator, thread_id, MODERATE, READ_TRANSCRIPT)
    return list(text_copies.find(thread, _scrubber([text])))


@sensitive_variables()
def remove_text(operator: User, thread_id: object, *texts: str) -> int:
    """Gives the number of copies. The audit record has that number, and not the text."""
    thread, scrubber = operator_access.thread_for(operator, thread_id, MODERATE, READ_TRANSCRIPT), _scrubber(texts)
    # In a transaction of our own the lock has no idle timeout, which reading a long thread's files could exceed.
    with transaction.atomic(), lock_thread(thread.pk) as change:
        if count := text_copies.remove(change, scrubber):
            audit("removed", operator, thread=thread, copies=count)
    return count


@sensitive_variables()
def copied_from(message: Message) -> dict[str, list[Copy]]:
    """The message's long numbers, addresses and keys that are also elsewhere in its thread, with those copies."""
    calls = list(message.calls.all())
    said = "\n".join([message.text, *(dumps(call.arguments) for call in calls)])
    texts = list(dict.fromkeys(_identifiers(said)))[:MAX_TEXTS]
    found: dict[str, list[Copy]] = {}
    for copy in text_copies.find(message.thread, Scrubber(texts)) if texts else ():
        if copy.row not in (message, *calls) and not (isinstance(copy.row, Thread) and copy.field == "title"):
            for text in dict.fromkeys(excerpt.text for excerpt in copy.excerpts):
                found.setdefault(text, []).append(copy)
    return found


def _identifiers(text: str) -> Iterator[str]:
    yield from ADDRESS_OR_KEY.findall(text)
    for match in DIGIT_GROUPS.findall(text):
        # Any stretch of the groups may be the number: a card's expiry date often follows it.
        groups = re.split("[ -]", match)
        stretches = [groups[start:end] for end in range(len(groups), 0, -1) for start in range(end)]
        yield from (" ".join(each) for each in stretches if sum(map(len, each)) >= LONG_NUMBER_DIGITS)


def _scrubber(texts: Collection[str]) -> Scrubber:
    texts = [clean_text(text.strip()) for text in texts]
    if not (0 < len(texts) <= MAX_TEXTS and all(MIN_CHARS <= len(text) <= MAX_CHARS for text in texts)):
        message = _("The text must have %(least)s to %(most)s characters.")
        raise Refused(message % {"least": MIN_CHARS, "most": MAX_CHARS}, reason="invalid")
    return Scrubber(texts)
