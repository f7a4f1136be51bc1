"""Reads how far a caller's run has come, and waits for it."""

import time
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from agentenkit import actions, db, feed
from agentenkit.api.authentication import Caller
from agentenkit.definitions.agents import Agent
from agentenkit.definitions.context import User
from agentenkit.feed.status import status_of
from agentenkit.models import Message, Run, ToolCall, Worker
from agentenkit.models.thread import owner_key
from agentenkit.parts import Takeover
from agentenkit.transitions.hand_overs import RESULT as HANDED_OVER
from agentenkit.utils.background import submit

# How often the database is read when no hint comes, and for how long the caller's token is trusted.
POLL_SECONDS = 1

State = Literal["working", "waiting", "handed_over", "completed", "failed", "cancelled"]


@dataclass
class Outcome:
    run: Run
    state: State
    # The call of a direct run.
    call: ToolCall | None = None
    pending: list[feed.Pending] = field(default_factory=list)
    # After a hand-over, what people and the agent have replied since.
    replies: list[Message] | None = None
    lacks_worker: bool = False

    @property
    def is_open(self) -> bool:
        return self.state in ("working", "waiting")

    @property
    def is_error(self) -> bool:
        if self.is_open or self.replies is not None:
            return False
        return self.call.status != ToolCall.Status.DONE if self.call else self.state != "completed"


def read(user: User, agent: type[Agent], run_id: object) -> Outcome:
    run = actions.own_run(user, agent, run_id)
    thread = run.thread
    if run.active:
        return _active(run, user)
    call = run.calls.first() if run.direct else None
    if (
        run.status != Run.Status.FAILED
        and not run.text
        and (replies := _replies_after_hand_over(run, call)) is not None
    ):
        if not thread.handed_over and thread.run and thread.run.active:
            return _active(run, user)
        return Outcome(run, "handed_over" if thread.handed_over else "completed", replies=replies)
    states: dict[str, State] = {Run.Status.FAILED: "failed", Run.Status.CANCELLED: "cancelled"}
    return Outcome(run, states.get(run.status, "completed"), call)


def _active(run: Run, user: User) -> Outcome:
    """A queued message waits for whatever its thread waits for."""
    latest = run.thread.run
    waits = latest is not None and latest.status == Run.Status.WAITING
    pending = status_of(run.thread, user, thorough=False).pending if waits else []
    if pending:
        return Outcome(run, "waiting", pending=pending)
    return Outcome(run, "working", lacks_worker=not Worker.alive().exists())


def _replies_after_hand_over(run: Run, call: ToolCall | None) -> list[Message] | None:
    """None unless a hand-over took the place of the run's answer."""
    if call and call.result != HANDED_OVER:
        return None
    own = run.thread.messages.filter(parent_call=None, superseded=False, seq__gt=run.turn_seq).order_by("seq")
    replies, handed_over = [], run.started_at is None and run.status == Run.Status.COMPLETED
    for message in own if run.turn_seq else ():
        if message.role == Message.Role.USER and not handed_over:
            return None
        if any(isinstance(part, Takeover) for part in message.content):
            handed_over = True
        elif handed_over and message.text and message.role in (Message.Role.OPERATOR, Message.Role.ASSISTANT):
            replies.append(message)
    return replies if handed_over else None


def wait(caller: Caller, agent: type[Agent], run: Run, seconds: float, until: Callable[[Outcome], bool]) -> Outcome:
    """The outcome once it satisfies `until`, or after `seconds`. No database connection is held in between."""
    user, trusted_at = caller.user, time.monotonic()
    deadline = trusted_at + seconds
    hints = feed.watch(run.thread.owner, seconds=min(POLL_SECONDS, seconds))
    try:
        while True:
            db.close_connections()
            # The first one only says that we are subscribed.
            submit(_next(hints)).result()
            if time.monotonic() - trusted_at > POLL_SECONDS:
                user, trusted_at = caller.reload_user(), time.monotonic()
                if owner_key(user) != owner_key(caller.user) or not user.is_active:
                    # The token may only have expired. An error would make the client repeat a call that goes on.
                    return Outcome(run, "working")
            outcome = read(user, agent, run.pk)
            if until(outcome) or time.monotonic() >= deadline:
                return outcome
    finally:
        submit(_close(hints))


async def _next(hints: AsyncGenerator[Any]) -> None:
    await anext(hints)


async def _close(hints: AsyncGenerator[Any]) -> None:
    await hints.aclose()
