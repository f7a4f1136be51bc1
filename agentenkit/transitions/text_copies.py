"""Finds and removes every copy of a piece of text in a thread's rows and files."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.apps import apps
from django.core.files.base import ContentFile
from django.db import transaction
from django.db.models import F, Field, Model, Q, QuerySet, Value
from django.db.models.functions import Concat, Left
from django.utils.translation import gettext as _
from jsonpointer import JsonPointer
from pydantic import ValidationError

from agentenkit import parts
from agentenkit.db.querysets import in_chunks
from agentenkit.definitions.copies import registered
from agentenkit.errors import Refused
from agentenkit.models import Attachment, Memory, Message, Run, SentEvent, Thread
from agentenkit.models.content_columns import FIXED_KEYS, content_fields
from agentenkit.transitions import endings, redactions, sent_events, threads
from agentenkit.transitions.change import Change
from agentenkit.transitions.state_redaction import State, is_valid, made_valid
from agentenkit.transitions.text_matching import Excerpt, Scrubber
from agentenkit.utils import citation_markers

TEXT_FILE = "text/plain"
HAS_TEXT = Q(media_type=TEXT_FILE) | (~Q(prepared="") & ~Q(media_type__startswith="image/"))
# Keys of a message part, and of its provider data from an AG-UI remote, whose values are not content.
PART_KEYS = {"type", "id", "media_type", "attachment", "call", "provider", "number", "positions"}
REMOTE_KEYS = {"kind", "id", "of", "parent", "interrupt", "result_id"}


@dataclass(frozen=True)
class Copy:
    row: Model
    field: str
    excerpts: list[Excerpt]
    # The field's value without the text.
    cleaned: Any


def contents(thread: Thread) -> Iterator[tuple[Model, "Field[Any, Any]", Any]]:
    """Each row, field and value in the thread that can hold content. A document's value is its text."""
    for model in apps.get_app_config("agentenkit").get_models():
        fields = [] if model._meta.proxy else content_fields(model)
        for row in in_chunks(_rows_of(thread, model)) if fields else ():
            yield from ((row, field, getattr(row, field.name)) for field in fields)
    for attachment in thread.attachments.filter(HAS_TEXT):
        yield attachment, attachment.file.field, text_of(attachment)


def find(thread: Thread, scrubber: Scrubber) -> Iterator[Copy]:
    for row, field, value in contents(thread):
        cleaned = _cleaned(row, field, value, scrubber)
        if excerpts := scrubber.take_excerpts():
            yield Copy(row, field.name, excerpts, cleaned)
    for kind in registered.values():
        for row, name, cleaned in kind.scrub(thread, scrubber.json):
            if excerpts := scrubber.take_excerpts():
                yield Copy(row, name, excerpts, cleaned)


def remove(change: Change, scrubber: Scrubber) -> int:
    """Returns the number of copies."""
    thread = change.thread
    if not any(find(thread, scrubber)):
        return 0
    # A worker has the text in memory, and an open call must not run with other arguments than were approved.
    endings.cancel_all(change, scheduled=False)
    copies = list(find(thread, scrubber))
    if any(map(_breaks_state, copies)):
        message = _(
            "The agent's state is not valid without this text, so nothing was removed. You can delete the thread."
        )
        raise Refused(message, reason="invalid")
    for copy in copies:
        _store(copy)
    for kind in registered.values():
        kind.text_removed(thread)
    _retitle(change, copies)
    _drop_encrypted_data(thread)
    redactions.record_removal(change)
    return sum(len(copy.excerpts) for copy in copies)


def _rows_of(thread: Thread, model: type[Model]) -> QuerySet[Any]:
    rows = model._base_manager.all()
    if model is Thread:
        return rows.filter(pk=thread.pk)
    if model is SentEvent:
        return sent_events.events_of(thread.runs.all())
    if model is Memory:
        # Also those from other threads, which a run in this one can recall.
        return rows.filter(Q(thread=thread) | Q(user__in=thread.runs.values("user"), scope=thread.scope))
    if any(field.attname == "thread_id" for field in model._meta.concrete_fields):
        return rows.filter(thread_id=thread.pk)
    return rows.filter(run__thread=thread)


def _cleaned(row: Model, field: "Field[Any, Any]", value: Any, scrubber: Scrubber) -> Any:
    column = f"{type(row).__name__}.{field.name}"
    if column == "Attachment.file":
        return scrubber.text(value)
    if column == "ToolCall.defaults" and value:
        return {_pointer(pointer, scrubber): scrubber.json(default) for pointer, default in value.items()}
    if isinstance(row, Thread | Run) and field.name == "state":
        return _state(row.agent, {}, value, scrubber)
    if isinstance(row, Run) and field.name == "scheduled" and value:
        state = _state(row.agent, row.thread.state, value["state"], scrubber)
        cleaned = scrubber.fields(value, {"state", "files", "page", "client_key"}) | {"state": state}
        if "files" in value:
            cleaned["files"] = _parts(value["files"], scrubber)
        # As for the thread's own page: with the text gone, a tool's name or schema may no longer be valid.
        if "page" in value and scrubber.fields(value["page"], FIXED_KEYS["Thread.page"]) != value["page"]:
            cleaned["page"] = {}
        return cleaned
    if column == "Message.parts":
        return _parts(value, scrubber)
    if column in FIXED_KEYS:
        return scrubber.fields(value, FIXED_KEYS[column])
    cleaned = scrubber.json(value)
    return cleaned[: field.max_length] if field.max_length and cleaned else cleaned


def _pointer(pointer: str, scrubber: Scrubber) -> str:
    return str(JsonPointer.from_parts(map(scrubber.text, JsonPointer(pointer).get_parts())).path)


def _state(agent: str, base: State, state: State, scrubber: Scrubber) -> State:
    """`state` overrides `base`. A field that cannot hold the placeholder gets 0, its default, or a masked value."""
    if (cleaned := scrubber.fields(state)) == state:
        return state

    def replaced(mask: str, number: int) -> State:
        other = Scrubber(scrubber.texts, mask=mask)
        return base | {name: other.json(value, number=number) for name, value in state.items()}

    candidates = [base | cleaned, replaced("", 0), {}, replaced("0", 0), replaced("1", 1)]
    valid = made_valid(agent, base | state, *candidates)
    return {name: valid[name] for name in state if name in valid}


def _breaks_state(copy: Copy) -> bool:
    row = copy.row
    if isinstance(row, Run) and copy.field == "scheduled":
        before, after = (row.thread.state | each["state"] for each in (getattr(row, copy.field), copy.cleaned))
    elif isinstance(row, Thread | Run) and copy.field == "state":
        before, after = row.state, copy.cleaned
    else:
        return False
    return is_valid(row.agent, before) and not is_valid(row.agent, after)


def _parts(stored: list[dict[str, Any]], scrubber: Scrubber) -> list[dict[str, Any]]:
    cleaned = []
    for part in stored:
        new = scrubber.fields(part, PART_KEYS if part["type"] == "file" else {*PART_KEYS, "name"})
        if "provider" in part:
            new["provider"] = scrubber.fields(part["provider"], REMOTE_KEYS)
        # A provider would refuse every later request for a file whose address no longer exists.
        if new.get("url") == part.get("url"):
            cleaned.append(new)
    # The text may be split over several parts.
    whole = parts.text_of(parts.load(cleaned))
    if (joined := scrubber.text(whole)) != whole:
        first = next(at for at, part in enumerate(cleaned) if part["type"] == "text")
        cleaned[first:] = parts.dump([parts.Text(joined)]) + [p for p in cleaned[first:] if p["type"] != "text"]
    if joined != parts.text_of(parts.load(stored)):
        # Only a number that is written in the text can be found again.
        found = citation_markers.positions(joined)
        return [
            part | {"positions": found.get(part["number"], [])} if "positions" in part else part for part in cleaned
        ]
    return cleaned


def _store(copy: Copy) -> None:
    row, value = copy.row, copy.cleaned
    rows = type(row)._base_manager.filter(pk=row.pk)
    if isinstance(row, Memory):
        # Its id is derived from its text, and a store may have indexed the text.
        rows.delete()
    elif isinstance(row, Attachment) and copy.field == "file":
        _rewrite(row, value.encode())
    elif isinstance(row, Thread) and copy.field == "page":
        # A tool's name or schema may no longer be valid. The page offers them again with the next message.
        rows.update(page={})
    elif isinstance(row, Run) and copy.field == "text":
        rows.update(text=value if _is_valid_output(row, value) else "")
    else:
        rows.update(**{copy.field: value})


def _is_valid_output(run: Run, text: str) -> bool:
    """Whether `run.output` can still parse it."""
    if run.definition and run.definition.output_model:
        try:
            run.definition.output_model.model_validate_json(text)
        except ValidationError:
            return False
    return True


def text_of(attachment: Attachment) -> str:
    return (attachment.read(prepared=True) or b"").decode(errors="replace")


def _rewrite(attachment: Attachment, data: bytes) -> None:
    """Write a new file, so that the old one is intact if the transaction is rolled back.

    A document cannot be edited, so its text takes its place.
    """
    transaction.on_commit(Attachment(file=attachment.file.name, prepared=attachment.prepared.name).delete_files)
    attachment.file.save("upload", ContentFile(data), save=False)
    name = F("name") if attachment.media_type == TEXT_FILE else Concat(Left("name", 250), Value(".txt"))
    Attachment.objects.filter(pk=attachment.pk).update(
        file=attachment.file.name, prepared="", size=len(data), media_type=TEXT_FILE, name=name
    )


def _retitle(change: Change, copies: list[Copy]) -> None:
    """A title is the start of a message, and may end in the middle of the text."""
    for copy in copies:
        row = copy.row
        if isinstance(row, Message) and copy.field == "text" and threads.title_from(row.text) == change.thread.title:
            change.update(change.thread, title=threads.title_from(copy.cleaned))


def _drop_encrypted_data(thread: Thread) -> None:
    """Encrypted reasoning cannot be searched, and a provider refuses a signature once the conversation has changed."""
    answers = Message.objects.filter(thread=thread, role=Message.Role.ASSISTANT).only("parts", "provider")
    for message in in_chunks(answers):
        stored = [
            part | {"provider": _unencrypted(part["provider"])} if "provider" in part else part
            for part in message.parts
        ]
        if stored != message.parts or _unencrypted(message.provider) != message.provider:
            answers.filter(pk=message.pk).update(parts=stored, provider=_unencrypted(message.provider))


def _unencrypted(provider: dict[str, Any]) -> dict[str, Any]:
    """Drop all of a model provider's data. Of an AG-UI remote's, keep the state and ids, which it needs."""
    return {} if "provider_name" in provider else {name: item for name, item in provider.items() if name != "sealed"}
