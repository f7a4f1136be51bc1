"""Leaves out the files that a model does not take, and tells the model and the person.

A notice in the thread records each omission, so that later requests to that model leave out the same files.
"""

import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any, Literal, TypeVar

from django.utils.translation import gettext_lazy as _

from agentenkit import llm
from agentenkit.conf import ModelConfig
from agentenkit.engine.execution import Execution
from agentenkit.engine.files import FileMedia, FileText, absent_part, text_part
from agentenkit.engine.history import History, size_of
from agentenkit.llm.types import Media, ModelFailure, Request, Turn
from agentenkit.models import Message, Run
from agentenkit.parts import File, Text
from agentenkit.transitions import threads
from agentenkit.transitions.change import Change

T = TypeVar("T")
SentFile = Media | FileText
How = Literal["as_text", "kind", "link", "refused", "too_long", "absent", "shortened"]
Omissions = dict[str, How]
# These were done when the file was read. They are recorded only so that the person is told once.
ALREADY_DONE = ("absent", "shortened")

TO_MODEL = {
    "kind": "you cannot read this kind of file",
    "link": "it is a link, and was not opened",
    "refused": "your provider refused the request that held it",
    "too_long": "it does not fit in your context",
}
TO_PERSON = {
    "as_text": _("The model does not take “%s” as a PDF, so it was given only its text."),
    "kind": _("“%s” was left out: the model cannot read this kind of file."),
    "link": _("“%s” was left out: the model was given only its address."),
    "refused": _("“%s” was left out: the model refused the request with it."),
    "too_long": _("“%s” was left out: it is too long for the model."),
}
# Some servers, such as llama.cpp and Ollama, refuse a file with the status of an outage.
BLAMES_A_FILE = re.compile(r"image|\bpdf\b|multimodal|too large", re.IGNORECASE)
# A file that crashes a server looks like an outage.
BREAKDOWNS = ("unavailable", "timeout", "cut")
MAX_TRIED_ALONE = 10


def send(
    execution: Execution,
    request: Request,
    attempt: Callable[[Request, bool], T],
    *,
    shown: bool,
    compacted: bool,
    last_try: bool,
) -> T:
    """Call `attempt(request, shown)`. If it fails because of files, call it again with fewer."""
    if not (files := _files(request.turns)):
        return attempt(request, shown)
    model = request.model
    recorded = {key: how for key, how in _recorded(execution.history, model).items() if how not in ALREADY_DONE}
    known = _known(files, model)
    omitted = known | {key: how for key, how in recorded.items() if known.get(key) != "absent"}
    _tell(execution, model, files, omitted)
    turns = _without(request.turns, omitted)
    try:
        return attempt(replace(request, turns=turns), shown)
    except ModelFailure as error:
        failure = error
    for more in _remedies(execution, model, turns, failure, compacted=compacted, last_try=last_try):
        try:
            # Not streamed: the notice goes before the answer, and only an answer shows that these files were the cause.
            result = attempt(replace(request, turns=_without(request.turns, omitted | more)), False)
        except ModelFailure as error:
            if error.code not in (failure.code, "rejected", "context_length") and not _blames_a_file(error, model):
                raise
        else:
            _tell(execution, model, files, omitted | more)
            return result
    raise failure


def without_recorded(history: History, turns: list[Turn], model: ModelConfig) -> list[Turn]:
    return _without(turns, _recorded(history, model)) if history.notices else turns


def has_files(turns: list[Turn]) -> bool:
    return bool(_files(turns))


def _files(turns: Sequence[Turn]) -> list[SentFile]:
    return [part for turn in turns for part in turn.parts if isinstance(part, Media | FileText)]


def _key(file: SentFile) -> str:
    """A hook may have added media of its own."""
    return file.key if isinstance(file, FileMedia | FileText) else uuid.uuid5(uuid.NAMESPACE_URL, file.name).hex


def _has_text(file: SentFile) -> bool:
    return isinstance(file, FileMedia) and bool(file.text)


def _known(files: list[SentFile], model: ModelConfig) -> Omissions:
    """What is known without asking the model."""
    known: Omissions = {}
    for file in files:
        if isinstance(file, FileText):
            if file.notice:
                known[file.key] = "absent" if file.absent else "shortened"
        elif not llm.takes(model, file):
            known[_key(file)] = "link" if file.url else "as_text" if _has_text(file) else "kind"
    return known


def _recorded(history: History, model: ModelConfig) -> Omissions:
    recorded: Omissions = {}
    for notice in history.notices:
        if (record := notice.provider["left_out"])["model"] == model.name:
            # A link that is sent again is tried again.
            later = (part for message in history.messages if message.seq > notice.seq for part in message.content)
            again = {part.key for part in later if isinstance(part, File)}
            recorded |= {key: how for key, how in record["files"].items() if key not in again}
    return recorded


def _without(turns: list[Turn], omitted: Omissions) -> list[Turn]:
    def sent(file: SentFile) -> SentFile:
        key = _key(file)
        if not (how := omitted.get(key)) or how in ALREADY_DONE or (isinstance(file, FileText) and file.absent):
            return file
        if how == "as_text":
            return text_part(key, file.name, file.text) if isinstance(file, FileMedia) else file
        address = f". Its address is {file.url}" if isinstance(file, Media) and file.url else ""
        return absent_part(key, file.name, TO_MODEL[how], address=address)

    return [
        replace(turn, parts=[sent(part) if isinstance(part, Media | FileText) else part for part in turn.parts])
        for turn in turns
    ]


def _tell(execution: Execution, model: ModelConfig, files: list[SentFile], omitted: Omissions) -> None:
    told = _recorded(execution.history, model)
    if not (new := {key: how for key, how in omitted.items() if told.get(key) != how}):
        return
    lines = []
    for file in files:
        if how := new.get(_key(file)):
            if how not in ALREADY_DONE:
                lines.append(TO_PERSON[how] % file.name)
            if how == "as_text" and isinstance(file, FileMedia):
                lines.append(text_part(file.key, file.name, file.text).notice)
            elif how in ALREADY_DONE and isinstance(file, FileText):
                lines.append(file.notice)
    text, record = "\n".join(filter(None, dict.fromkeys(lines))), {"left_out": {"model": model.name, "files": new}}
    notice = execution.commit(partial(_append_notice, execution.run, text, record))
    execution.history.notices.append(notice)


def _append_notice(run: Run, text: str, record: dict[str, Any], change: Change) -> Message:
    fields = {"role": Message.Role.SYSTEM, "run": run, "parent_call_id": run.parent_call_id, "provider": record}
    return threads.append(change, Message.of([Text(text)], **fields))


def _remedies(
    execution: Execution,
    model: ModelConfig,
    turns: list[Turn],
    failure: ModelFailure,
    *,
    compacted: bool,
    last_try: bool,
) -> list[Omissions]:
    """What to try leaving out, the smallest loss first. A provider seldom says which file it refuses."""
    files = [file for file in _files(turns) if not (isinstance(file, FileText) and file.absent)]
    # No model has answered these yet.
    unanswered = set(map(_key, _files(list(takewhile(lambda turn: turn.role != "assistant", reversed(turns))))))
    new = [file for file in files if _key(file) in unanswered]
    tries: list[Omissions] = []
    if failure.code == "context_length":
        if compacted:
            largest = sorted(files, key=lambda file: -size_of([Turn("user", [file])]))
            tries = [_as_text(files), *(_as_text(files) | _all(some, "too_long") for some in _growing(largest))]
    elif failure.code == "rejected" or _blames_a_file(failure, model):
        tries = [*_fewer_media(files, unanswered), _as_text(files) | _all(new), _all(files)]
    # Such a request may be billed, so these are not searched file by file.
    elif failure.code == "content":
        tries = [_all(new), _all(files if _failed_before(execution.run, ["content"]) else [])]
    elif last_try and failure.code in BREAKDOWNS and _failed_before(execution.run, BREAKDOWNS):
        tries = [_as_text(new), _dropped(_media(new)), _dropped(_media(files))]
    return [each for at, each in enumerate(tries) if each and each not in tries[:at]]


def _fewer_media(files: list[SentFile], unanswered: set[str]) -> Iterator[Omissions]:
    media = _media(files)
    old, new = ([file for file in media if (_key(file) in unanswered) == is_new] for is_new in (False, True))
    yield _as_text(new)
    # A link may have expired.
    yield _all([file for file in old if isinstance(file, Media) and file.url])
    yield _as_text(media)
    # If there are too many, the old ones matter least.
    yield from map(_dropped, _growing(old))
    yield from (_dropped([file]) for file in new[:MAX_TRIED_ALONE])
    yield from (_dropped(old + some) for some in _growing(new[:-1]))
    yield from (_dropped(new), _dropped(media))


def _media(files: list[SentFile]) -> list[SentFile]:
    return [file for file in files if isinstance(file, Media)]


def _growing(files: list[SentFile]) -> list[list[SentFile]]:
    """The first, the first half, and all."""
    return [files[:1], files[: (len(files) + 1) // 2], files]


def _all(files: list[SentFile], how: How = "refused") -> Omissions:
    return dict.fromkeys(map(_key, files), how)


def _as_text(files: list[SentFile]) -> Omissions:
    return _all([file for file in files if _has_text(file)], "as_text")


def _dropped(files: list[SentFile]) -> Omissions:
    return _all(files) | _as_text(files)


def _blames_a_file(failure: ModelFailure, model: ModelConfig) -> bool:
    detail = failure.detail.replace(model.name.partition(":")[2], "")
    if failure.code == "rate_limited":
        # A limit on images a minute passes. A request that is larger than the limit never does.
        return "too large" in detail.lower()
    return failure.code != "content" and bool(BLAMES_A_FILE.search(detail))


def _failed_before(run: Run, codes: Sequence[str]) -> bool:
    """Whether the thread's previous run failed in one of these ways."""
    earlier = Run.objects.filter(thread=run.thread_id, root=None, seq__lt=run.seq).exclude(pk=run.pk).order_by("-seq")
    return earlier.values_list("error_code", flat=True).first() in [f"model_{code}" for code in codes]
