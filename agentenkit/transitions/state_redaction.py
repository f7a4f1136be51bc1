"""Takes content out of an agent's state, and out of the copies that runs keep for edits to restore."""

from collections.abc import Iterable
from typing import Any

from django.db.models import QuerySet
from pydantic import ValidationError

from agentenkit.definitions.agents import registry
from agentenkit.models import Message, Run
from agentenkit.transitions import endings, threads
from agentenkit.transitions.change import Change
from agentenkit.utils.values import differing, dumps, same

State = dict[str, Any]


def made_valid(agent: str, state: State, *changed: State) -> State:
    """Each changed field gets the first of its new values that the agent accepts, or else its default.

    An invalid state would fail every later run.
    """
    model = registry[agent].state_model if agent in registry else None
    if model is None:
        return changed[0]
    for name in sorted(differing(state, changed[0])):
        rest = {key: value for key, value in state.items() if key != name}
        choices = [rest | {name: each[name]} for each in changed if name in each] + [rest]
        state = choices[0]
        for choice in choices:
            try:
                valid = model.model_validate_json(dumps(choice), by_name=True)
            except ValidationError:
                continue
            state = valid.model_dump(mode="json", round_trip=True, by_alias=False, include={name}) | choice
            break
    return state


def turn_of(message: Message) -> Run | None:
    """The root run that has the state from before the message."""
    if message.run:
        return message.run.root or message.run
    return message.thread.runs.filter(root=None, turn_seq__gt=message.seq).order_by("turn_seq").first()


def changed_since(message: Message) -> list[tuple[str, Any]]:
    """Each field and value that `restore` would take back: in the state, and in the runs' copies."""
    if not (turn := turn_of(message)):
        return []
    copies = _later_runs(turn, message).filter(root=None).order_by("-seq").values_list("state", flat=True)
    states = [*copies] if message.superseded else [message.thread.state, *copies]
    changed = [(name, state[name]) for state in states for name in sorted(differing(turn.state, state) & state.keys())]
    return list({dumps(field): field for field in changed}.values())


def restore(change: Change, message: Message) -> None:
    """Put the state back as it was before the message's turn. If it is superseded, only copies are left to change."""
    if not (turn := turn_of(message)):
        return
    if not message.superseded:
        # A run under way holds the state, and would write it again.
        endings.cancel_all(change, scheduled=False)
        threads.set_state(change, turn.state)
    later = _later_runs(turn, message)
    later.filter(root=None).update(state=turn.state)
    later.exclude(root=None).update(state={})


def _later_runs(turn: Run, message: Message) -> QuerySet[Run]:
    """Those whose state may have been made from the message."""
    later = Run.objects.filter(thread=turn.thread_id, turn_seq__gt=turn.turn_seq)
    if message.superseded:
        standing = Message.objects.filter(thread=turn.thread_id, superseded=False, seq__gt=message.seq)
        if resumed := standing.order_by("seq").values_list("seq", flat=True).first():
            return later.filter(turn_seq__lt=resumed)
    return later


def undo_turns(change: Change, turn_seqs: Iterable[int]) -> None:
    """Take back what these turns did to the state, and keep what the turns after them did."""
    thread = change.thread
    runs = Run.objects.filter(thread=thread, root=None, turn_seq__gt=0).order_by("seq").only("state", "turn_seq")
    # The latest first, so that each finds the fields as it left them.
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
            change.update(run, state=made_valid(thread.agent, run.state, _undone(before, after, run.state)))
        threads.set_state(change, made_valid(thread.agent, thread.state, _undone(before, after, thread.state)))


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
