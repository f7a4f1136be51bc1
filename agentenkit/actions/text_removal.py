"""An operator finds a piece of text in a thread, and removes every copy of it."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from django.db import transaction
from django.db.models import Model
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_variables

from agentenkit.actions import operator_access
from agentenkit.definitions.context import User
from agentenkit.definitions.policy import MODERATE, READ_TRANSCRIPT
from agentenkit.errors import Refused
from agentenkit.models import Message, Thread
from agentenkit.parts import File, reasoning_of
from agentenkit.transitions import text_copies
from agentenkit.transitions.audit import audit
from agentenkit.transitions.change import lock_thread
from agentenkit.transitions.text_copies import Copy
from agentenkit.transitions.text_matching import TO_ASCII, Scrubber
from agentenkit.utils.values import clean_text, dumps

MIN_CHARS, MAX_CHARS = 3, 1000
MAX_TEXTS = 200

# What redaction looks for in the rest of the thread: long numbers, e-mail addresses, and keys of letters and digits.
DIGIT_GROUPS = re.compile(r"\d{1,40}(?:[ -]{1,3}\d{1,40})*")
LONG_NUMBER_DIGITS, MAX_GROUPS = 9, 8
ADDRESS_OR_KEY = re.compile(r"[\w.+-]{1,64}@[\w.-]{1,200}\w|\b(?=[\w-]{0,200}\d)[A-Za-z][\w-]{15,200}", re.ASCII)


@sensitive_variables()
def find_text(operator: User, thread_id: object, text: str) -> list[Copy]:
    thread = operator_access.thread_for(operator, thread_id, MODERATE, READ_TRANSCRIPT)
    return list(text_copies.find(thread, _scrubber([text])))


@sensitive_variables()
def remove_text(operator: User, thread_id: object, *texts: str) -> int:
    """Returns the number of copies. The audit record has that number, and not the text."""
    thread, scrubber = operator_access.thread_for(operator, thread_id, MODERATE, READ_TRANSCRIPT), _scrubber(texts)
    # Inside an outer transaction the lock has no idle timeout, which reading a long thread's files could exceed.
    with transaction.atomic(), lock_thread(thread.pk) as change:
        if count := text_copies.remove(change, scrubber):
            audit("removed", operator, thread=thread, copies=count)
    return count


@sensitive_variables()
def copied_from(message: Message) -> tuple[dict[str, list[Copy]], bool]:
    """The message's long numbers, addresses and keys, each with its copies elsewhere; and whether there are more."""
    calls = list(message.calls.all())
    ids = [part.attachment for part in message.content if isinstance(part, File) and part.attachment]
    ids += [part.attachment for call in calls for part in call.file_parts if part.attachment]
    files = list(message.thread.attachments.filter(pk__in=ids))

    def elsewhere(row: Model, field: str) -> bool:
        return row not in (message, *calls, *files) and not (isinstance(row, Thread) and field == "title")

    own = [message.text, reasoning_of(message.content), *([call.arguments, call.result] for call in calls)]
    own += [text_copies.text_of(file) for file in message.thread.attachments.filter(text_copies.HAS_TEXT, pk__in=ids)]
    candidates = {_key(text): text for value in own for readings in _identifiers(value) for text in readings}
    # Only MAX_TEXTS can be searched for, so those with an exact copy go first. Others may be inside a longer word.
    copied: dict[str, str] = {}
    for row, field, value in text_copies.contents(message.thread) if candidates else ():
        for readings in _identifiers(value) if elsewhere(row, field.name) else ():
            last = ""
            for key in map(_key, readings):
                if key in candidates and key not in last:
                    copied[key], last = candidates[key], key
    texts = list((copied | candidates).values())[:MAX_TEXTS]

    found: dict[str, list[Copy]] = {}
    for copy in text_copies.find(message.thread, Scrubber(texts)) if texts else ():
        for text in dict.fromkeys(excerpt.text for excerpt in copy.excerpts if elsewhere(copy.row, copy.field)):
            found.setdefault(text, []).append(copy)
    return found, len(copied) > MAX_TEXTS


def _identifiers(value: Any) -> Iterator[Iterable[str]]:
    """For each address, key or row of digit groups in a value, the ways to read it."""
    text = (value if isinstance(value, str) else re.sub(r"\\[nrt]", "\n", dumps(value))).translate(TO_ASCII)
    yield from ([match] for match in ADDRESS_OR_KEY.findall(text))
    yield from (_numbers(re.findall(r"\d+", match)) for match in DIGIT_GROUPS.findall(text))


def _numbers(groups: list[str]) -> Iterator[str]:
    """Any consecutive groups may be the number: a card's expiry date often follows it. Longer ones come first."""
    for start in range(len(groups)):
        for end in range(min(start + MAX_GROUPS, len(groups)), start, -1):
            if sum(map(len, groups[start:end])) >= LONG_NUMBER_DIGITS:
                yield " ".join(groups[start:end])


def _key(text: str) -> str:
    return text.replace(" ", "").lower()


def _scrubber(texts: Collection[str]) -> Scrubber:
    texts = [clean_text(text.strip()) for text in texts]
    if not (0 < len(texts) <= MAX_TEXTS and all(MIN_CHARS <= len(text) <= MAX_CHARS for text in texts)):
        message = _("The text must have %(least)s to %(most)s characters.")
        raise Refused(message % {"least": MIN_CHARS, "most": MAX_CHARS}, reason="invalid")
    return Scrubber(texts)
