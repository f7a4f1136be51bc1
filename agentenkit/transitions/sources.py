"""The sources of tool calls. They are numbered through the whole thread, so a number means the same in every answer."""

from collections.abc import Collection, Iterable
from typing import Any

from django.db.models import QuerySet

from agentenkit.db.querysets import in_chunks
from agentenkit.models import Message, Run, Thread, ToolCall
from agentenkit.parts import Source
from agentenkit.transitions.change import Change
from agentenkit.utils import citation_markers

# As in `ToolCall.sources`: "title", "url", "number", and "passage" if it has one.
Stored = dict[str, Any]
MAX_POSITIONS = 200


def numbered(change: Change, sources: list[Stored]) -> list[Stored]:
    first = change.thread.source_count + 1
    change.update(change.thread, source_count=first + len(sources) - 1)
    return [source | {"number": number} for number, source in enumerate(sources, first)]


def cited(thread: Thread, parent_call: Any, text: str, *, is_json: bool = False) -> list[Source]:
    """The sources that the text cites, of those that its model was given. `parent_call` is an id, for a subagent."""
    if not thread.source_count:
        return []
    positions = citation_markers.positions(text, is_json=is_json)
    given = _given_to(thread.pk, parent_call, [each for each in positions if each <= thread.source_count])
    return [
        Source(number, each["title"], each["url"], each.get("passage", ""), positions[number][:MAX_POSITIONS])
        for number, each in sorted(given.items())
    ]


def passed_up(thread: Thread, subagent: Run) -> list[Stored]:
    """What a subagent's answer cites, for its parent to cite by the same numbers."""
    answered = subagent.sources if thread.source_count else []
    given = _given_to(thread.pk, subagent.parent_call_id, [source.number for source in answered])
    # As the answer has them, since a guard may have changed them. A page from a provider's search has no marker.
    written = _written(subagent.text) if given else ()
    return [
        {"title": source.title, "url": source.url, "passage": source.passage, "number": source.number}
        for source in answered
        if source.number in given and source.number in written
    ]


def remove_from_answers(after: Message, calls: QuerySet[ToolCall]) -> None:
    """Call it before the calls lose their sources. The answers that cite those have copies."""
    if not (numbers := _numbers_of(calls)):
        return
    answers = Message.objects.filter(thread=after.thread_id, role=Message.Role.ASSISTANT, seq__gt=after.seq)
    passing = ToolCall.objects.filter(thread=after.thread_id, reason=ToolCall.Reason.SUBAGENT, seq__gt=after.seq)
    if after.superseded:
        # What replaced it uses its numbers for other sources.
        answers, passing = answers.filter(superseded=True), passing.filter(message__superseded=True)
    for answer in in_chunks(answers.only("text", "parts")):
        if (kept := _without(answer, numbers)) != answer.parts:
            answers.filter(pk=answer.pk).update(parts=kept)
    for pk, sources in passing.exclude(sources=[]).values_list("pk", "sources"):
        passing.filter(pk=pk).update(sources=[each for each in sources if each.get("number") not in numbers])


def _without(answer: Message, numbers: Collection[int]) -> list[dict[str, Any]]:
    """Its stored parts. A page from a provider's search may have one of the numbers, but the text does not have it."""
    if not any(part.get("number") in numbers for part in answer.parts):
        return list(answer.parts)
    removed = _written(answer.text) & set(numbers)
    return [part for part in answer.parts if part.get("number") not in removed]


def drop_redacted(run: Run, answer: Message) -> None:
    """For an answer that is about to be stored. A moderator may have redacted a call since its sources were read."""
    numbers = {source.number for source in answer.sources}
    answer.parts = _without(answer, numbers - _given_to(run.thread_id, run.parent_call_id, numbers).keys())
    vars(answer).pop("content", None)


def recount(change: Change) -> None:
    """After an edit or for a new answer, use the numbers of the removed calls again."""
    if change.thread.source_count:
        kept = ToolCall.objects.filter(thread=change.thread, message__superseded=False)
        change.update(change.thread, source_count=max(_numbers_of(kept), default=0))


def _written(text: str) -> set[int]:
    return {*citation_markers.positions(text), *citation_markers.positions(text, is_json=True)}


def _given_to(thread: Any, parent_call: Any, numbers: Collection[int]) -> dict[int, Stored]:
    """Read from the database, since the calls that a summary replaced are not in memory."""
    found: dict[int, Stored] = {}
    if numbers:
        calls = ToolCall.objects.filter(thread=thread, message__superseded=False)
        for source in _sources_of(calls.filter(message__parent_call=parent_call).order_by("-seq")):
            if source["number"] in numbers:
                found[source["number"]] = source
                if len(found) == len(numbers):
                    break
    return found


def _numbers_of(calls: QuerySet[ToolCall]) -> set[int]:
    return {source["number"] for source in _sources_of(calls)}


def _sources_of(calls: QuerySet[ToolCall]) -> Iterable[Stored]:
    """A few calls at a time, since an answer mostly cites the latest."""
    stored = in_chunks(calls.exclude(sources=[]).only("sources"), 20)
    return (source for call in stored for source in call.sources if "number" in source)
