from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from agentenkit.models import Run, Thread

# The host's user model, whatever it is, or AnonymousUser.
User = Any


@dataclass(frozen=True)
class TurnResult:
    """What one agent of a network answered."""

    agent: str
    text: str


class RunContext(Protocol):
    """What a tool, hook or router knows of its run."""

    # AnonymousUser for a visitor, and None in a background run.
    user: User
    subject: Any
    # An instance of the agent's `state_model`. Changes are committed with the step.
    state: Any
    approved_by: User
    # The same for every attempt at one tool call.
    idempotency_key: str
    # In a network: the names of the agents that have had a turn, in order, and the last one's answer.
    agents_run: list[str]
    last_result: TurnResult | None

    @property
    def thread(self) -> "Thread": ...

    @property
    def run(self) -> "Run": ...

    @property
    def turn_count(self) -> int: ...

    def emit(self, name: str, value: Any = None, *, durable: bool = False) -> None:
        """Send an event to the thread's pages and API clients. A durable one also reaches those who reconnect."""

    def progress(self, text: str) -> None:
        """Show a line on the running tool's card."""
