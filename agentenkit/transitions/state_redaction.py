"""Removes content from an agent's state, and from the copies that runs keep for edits to restore."""

from collections.abc import Iterable
from typing import Any

from django.db.models import QuerySet
from pydantic import ValidationError

from agentenkit.definitions.agents import registry
from agentenkit.models import Message, Run
from agentenkit.transitions import endings, threads
from agentenkit.transitions.change import Change
from agentenkit.utils.values import changed_keys, dumps, same

State = dict[str, Any]


def made_valid(agent: str, state: State, *candidates: State) -> State:
    """Set each field that the first candidate changes from the first candidate that the agent's model accepts.

    A candidate that lacks the field stands for its default. An invalid state would fail every later run.
    """
    changed = changed_keys(state, candidates[0])
    if whole := _with_defaults(agent, candidates[0], changed):
        return whole
    for name in sorted(changed):
        rest = {key: value for key, value in state.items() if key != name}
        choices = [rest | {name: each[name]} if name in each else rest for each in candidates]
        valid = (_with_defaults(agent, choice, {name}) for choice in choices)
        state = next((each for each in valid if each is not None), choices[0])
    return state


def is_valid(agent: str, state: State) -> bool:
    return _with_defaults(agent, state, set()) is not None


def _with_defaults(agent: str, state: State, names: set[str]) -> State | None:
    """The state, with the defaults of those of `names` that it lacks. None if it is invalid."""
    if (model := registry[agent].state_model if agent in registry else None) is None:
        return state
    try:
        valid = model.model_validate_json(dumps(state), by_name=True)
    except ValidationError:
        return None
    return valid.model_dump(mode="json", round_trip=True, by_alias=False, include=names) | state


def turn_of(message: Message) -> Run | None:
    """The root run that has the state from before the message."""
    if message.run:
        return message.run.root or message.run
    return message.thread.runs.filter(root=None, turn_seq__gt=message.seq).order_by("turn_seq").first()


def changed_since(message: Message) -> list[tuple[str, Any]]:
    """Each field and value that `restore` would undo: in the state, and in the runs' copies."""
    if not (turn := turn_of(message)):
        return []
    copies = _later_runs(turn, message).filter(root=None).order_by("-seq").values_list("state", flat=True)
    states = [*copies] if message.superseded else [message.thread.state, *copies]
    changed = [(key, state[key]) for state in states for key in sorted(changed_keys(turn.state, state) & state.keys())]
    return list({dumps(field): field for field in changed}.values())


def restore(change: Change, message: Message) -> None:
    """Put the state back as it was before the message's turn. If it is superseded, only copies are left to change."""
    if not (turn := turn_of(message)):
        return
    if not message.superseded:
        # An active run has the state in memory, and would write it back.
        endings.cancel_all(change, scheduled=False)
        threads.set_state(change, turn.state)
    later = _later_runs(turn, message)
    later.filter(root=None).update(state=turn.state)
    later.exclude(root=None).update(state={})


def _later_runs(turn: Run, message: Message) -> QuerySet[Run]:
    """The runs whose state may have been derived from the message."""
    later = Run.objects.filter(thread=turn.thread_id, turn_seq__gt=turn.turn_seq)
    if message.superseded:
        current = Message.objects.filter(thread=turn.thread_id, superseded=False, seq__gt=message.seq)
        if resumed := current.order_by("seq").values_list("seq", flat=True).first():
            return later.filter(turn_seq__lt=resumed)
    return later


def undo_turns(change: Change, turn_seqs: Iterable[int]) -> None:
    """Undo these turns' changes to the state, and keep those of later turns."""
    thread = change.thread
    runs = Run.objects.filter(thread=thread, root=None, turn_seq__gt=0).order_by("seq").only("state", "turn_seq")
    # In reverse order, so that each turn is undone on the state that it left.
    for turn_seq in sorted(turn_seqs, reverse=True):
        messages = Message.objects.filter(thread=thread, run__turn_seq=turn_seq, parent_call=None)
        if (first := messages.order_by("superseded", "seq").first()) is None or first.run is None:
            continue
        if first.superseded:
            restore(change, first)
            continue
        later = list(runs.filter(turn_seq__gt=turn_seq))
        before, after = first.run.state, later[0].state if later else thread.state
        if same(before, after):
            continue
        endings.cancel_all(change, scheduled=False)
        for run in later:
            change.update(run, state=made_valid(thread.agent, run.state, _undone(before, after, run.state), before, {}))
        threads.set_state(
            change, made_valid(thread.agent, thread.state, _undone(before, after, thread.state), before, {})
        )


def _undone(before: Any, after: Any, now: Any) -> Any:
    """`now`, without what was added between `before` and `after`. An ellipsis stands for a missing value."""
    if same(before, after):
        return now
    if same(after, now):
        return before
    if isinstance(after, dict) and isinstance(now, dict):
        before = before if isinstance(before, dict) else {}
        fields = {name: _undone(before.get(name, ...), after.get(name, ...), value) for name, value in now.items()}
        return {name: value for name, value in fields.items() if value is not ...}
    if isinstance(after, list) and isinstance(now, list):
        added = [item for item in after if not (isinstance(before, list) and item in before)]
        return [item for item in now if item not in added]
    if isinstance(after, str) and isinstance(now, str):
        return now.replace(after.removeprefix(before) if isinstance(before, str) else after, "", 1)
    return now
