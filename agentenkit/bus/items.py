"""The kinds of hint, and the topics that they are sent to. A thread's topic is its id."""

from typing import Literal, NamedTuple

EVERYONE, ALL_WORKERS, INBOX = "everyone", "workers", "inbox"


class Notice(NamedTuple):
    """A thread changed. `listed`: its owner's list of threads shows the change. `inbox`: approvers' inboxes do."""

    thread: str
    seq: int
    owner: str
    listed: bool = False
    inbox: bool = False


class Piece(NamedTuple):
    """Streamed text. `seq` is its step's, and `offset` counts the step's reasoning and then its answer."""

    thread: str
    step: str
    seq: int
    kind: Literal["text", "reasoning"]
    offset: int
    text: str


class TextRequest(NamedTuple):
    """Asks the worker that streams a step to send its text to `address`, from `offset` until the step ends."""

    step: str
    offset: int
    address: str


class Live(NamedTuple):
    """A custom event that is not stored. `value` is JSON."""

    thread: str
    name: str
    value: str


class Recheck(NamedTuple):
    """Someone logged out or was changed, so their connections must check their access.

    With no `owner`, something changed for the whole site, and every connection must read its status again.
    """

    owner: str


Item = Notice | Piece | TextRequest | Live | Recheck


def list_topic(owner: str) -> str:
    return f"list {owner}"


def topics_of(item: Item) -> list[str]:
    match item:
        case Notice():
            return [item.thread] + [list_topic(item.owner)] * item.listed + [INBOX] * item.inbox
        case TextRequest():
            return [ALL_WORKERS]
        case Recheck():
            return [EVERYONE]
    return [item.thread]
