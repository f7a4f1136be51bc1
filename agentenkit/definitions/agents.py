from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from inspect import isfunction
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Required, TypedDict, Unpack, cast

from asgiref.sync import sync_to_async
from django.utils import timezone
from django.utils.text import Truncator
from pydantic import BaseModel

from agentenkit.definitions.context import RunContext, User
from agentenkit.definitions.tools import Tool, Toolset
from agentenkit.parts import Call
from agentenkit.utils import lazy_imports

if TYPE_CHECKING:
    from django.core.files import File
    from django.db.models import Model

    from agentenkit.llm.types import Reply, Request, Turn
    from agentenkit.models import Event, Run, Thread

# `declared` has every subclass that sets `name`, and `registry` the last of each name. A check reports duplicates.
declared: list[type["Agent"]] = []
registry: dict[str, type["Agent"]] = {}

SUBJECT_CHARS = 1000


class RunOptions(TypedDict, total=False):
    user: User
    thread: "Thread | None"
    subject: "Model | None"
    scope: str
    state: BaseModel | Mapping[str, Any] | None
    run_at: datetime | None
    idempotency_key: str
    batch: str
    attachments: "Sequence[File[Any]]"


IfBusy = Literal["queue", "interrupt", "refuse"]


class SendOptions(TypedDict, total=False):
    user: Required[User]
    key: str
    thread: "Thread | None"
    subject: "Model | None"
    attachments: "Sequence[File[Any]]"
    if_busy: IfBusy
    idempotency_key: str


class Agent:
    """Subclass it in an app's `agents.py`. Hooks run on a worker's thread, and may use the database."""

    name: ClassVar[str] = ""
    description: ClassVar[str] = ""
    # "anyone", "users", "staff" or a permission. Left empty, only code starts the agent.
    access: ClassVar[str] = ""
    instructions: ClassVar[str] = ""
    tools: ClassVar[Sequence["Tool | Toolset | type[Agent]"]] = ()
    # An alias in MODELS. Left empty: the network's model, or else "default".
    model: ClassVar[str] = ""
    # Whether its subagents, and a network's agents, also use its model.
    lends_model: ClassVar[bool] = True
    # What a client may choose: other aliases, and for each provider option its allowed values.
    models: ClassVar[Sequence[str]] = ()
    provider_options: ClassVar[Mapping[str, Sequence[Any]]] = {}
    state_model: ClassVar[type[BaseModel] | None] = None
    shared: ClassVar[Sequence[str]] = ()
    writable: ClassVar[Sequence[str]] = ()
    output_model: ClassVar[type[BaseModel] | None] = None
    subject_model: ClassVar["type[Model] | None"] = None
    max_steps: ClassVar[int] = 25
    # If None, answers stream unless `after_model` is overridden, since it cannot change text that was already shown.
    stream: ClassVar[bool | None] = None
    # Whether it may reply with no text. Otherwise an empty reply fails the run, which can be retried.
    allow_empty: ClassVar[bool] = False
    # Who may attach files: "users", "anyone", or "" for nobody.
    uploads: ClassVar[str] = "users"
    # Dicts as in the BUDGETS setting. Left as None, an agent open to anyone gets a default one.
    budgets: ClassVar[Sequence[Mapping[str, Any]] | None] = None
    # Whether pages may offer it tools and context: True, or the names of the tools that it takes.
    browser_tools: ClassVar[bool | Sequence[str]] = False
    # Whether the model writes a thread's title. Otherwise it is the start of the first message.
    model_titles: ClassVar[bool] = False
    # Whether `agentenkit.mcp.urls` serves it and its tools.
    serve_mcp: ClassVar[bool] = False
    # The names of the read-only tools that really run in a trial. All others are answered from its recording.
    live_tools: ClassVar[Sequence[str]] = ()
    # False if merely asking it has effects. A trial then takes it for a tool, or fails.
    runs_in_trials: ClassVar[bool] = True
    # A Celery queue. Left empty: the default one.
    queue: ClassVar[str] = ""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "output" in vars(cls):
            cls.output_model = vars(cls)["output"]
        if vars(cls).get("name"):
            declared.append(cls)
            registry[cls.name] = cls

    def get_scope(self, user: User, subject: Any) -> str:
        """The tenant of a new thread."""
        return ""

    def is_enabled(self, ctx: RunContext) -> bool:
        """Whether it may run now, be routed to, or be offered as a subagent."""
        return True

    def get_instructions(self, ctx: RunContext) -> str:
        return self.instructions

    def describe_subject(self, ctx: RunContext) -> str:
        """What the model is told of `ctx.subject`, before the conversation. Return "" to tell it nothing."""
        kind, text = ctx.subject._meta.verbose_name, Truncator(str(ctx.subject)).chars(SUBJECT_CHARS)
        return f"[This conversation is about the {kind} with the key {ctx.subject.pk}: {text}]"

    def describe_date(self, ctx: RunContext) -> str:
        """Sent after the instructions. Each change adds a note to the conversation, so it has no time of day."""
        zone = timezone.get_current_timezone()
        return f"Today is {datetime.now(zone):%A, %Y-%m-%d}, in the time zone {zone}."

    def upgrade_state(self, state: dict[str, Any]) -> dict[str, Any]:
        """Convert a stored state that `state_model` refuses, or that has fields which it no longer knows."""
        return state

    def get_tools(self, ctx: RunContext) -> Sequence["Tool | Toolset | type[Agent]"]:
        return self.tools

    def get_tool_for(self, ctx: RunContext, call: Call) -> Tool | None:
        """A tool for this one call, in place of the offered one of its name."""
        return None

    def get_model(self, ctx: RunContext) -> str | Mapping[str, Any]:
        """An alias, or a model dict with a tenant's key."""
        return ctx.run.model if ctx.run.model and ctx.run.agent == self.name else self.model

    def get_history(self, ctx: RunContext, turns: list["Turn"]) -> list["Turn"]:
        """Filter what any model is sent, a subagent's too. Keep each tool turn with the assistant turn before it."""
        return turns

    def before_model(self, ctx: RunContext, request: "Request") -> "Request | None":
        """Change the request, return another, or raise `Refused` to fail the run. `request.kind` gives its purpose."""
        return None

    def after_model(self, ctx: RunContext, reply: "Reply") -> "Reply | None":
        """Change the reply, return another, or raise `Refused` to fail the run. `reply.kind` gives its purpose."""
        return None

    def around_step(self, ctx: RunContext) -> AbstractContextManager[object]:
        """Entered around each model call's hooks and each tool call: set a tenant, language or time zone."""
        return nullcontext()

    def on_event(self, ctx: RunContext, event: "Event") -> None:
        """Called for each event that the run's worker commits."""

    def on_output(self, ctx: RunContext, output: Any) -> None:
        """Runs in the transaction that completes the run, so its writes count exactly once."""

    def deliver(self, ctx: RunContext, entry: Any) -> None:
        """Called for each answer, human reply and card of its threads: in order, at least once, until it returns."""

    def on_run_end(self, ctx: RunContext) -> None:
        """Called once, however the run ended, in the process that ended it."""

    @classmethod
    def overrides(cls, hook: str) -> bool:
        return getattr(cls, hook) is not getattr(Agent, hook)

    @classmethod
    def enqueue(cls, prompt: str, **options: Unpack[RunOptions]) -> "Run":
        """Store a run for a worker, or raise `Refused`. Inside a transaction, it starts with the commit."""
        return cast("Run", lazy_imports.actions.enqueue(cls, prompt, **options))

    @classmethod
    def run(cls, prompt: str, **options: Unpack[RunOptions]) -> "Run":
        """Run here and now until the run ends or waits. Raises `Refused` or `RunFailed`."""
        return cast("Run", lazy_imports.inline.run(cls, prompt, **options))

    @classmethod
    def send(cls, prompt: str, **options: Unpack[SendOptions]) -> "Run":
        """Send a message as `user`, with their access and limits, or raise `Refused`. A worker answers it."""
        return cast("Run", lazy_imports.actions.send_from_code(cls, prompt, **options))

    @classmethod
    def import_history(
        cls, messages: Iterable[Mapping[str, Any]], *, user: User = None, subject: Any = None, scope: str | None = None
    ) -> "Thread":
        """A new thread of these messages, each with a "role" ("user" or "assistant"), "text" and maybe "created_at"."""
        return cast("Thread", lazy_imports.actions.import_history(cls, messages, user, subject, scope))

    @classmethod
    async def aenqueue(cls, prompt: str, **options: Unpack[RunOptions]) -> "Run":
        return await sync_to_async(cls.enqueue)(prompt, **options)

    @classmethod
    async def asend(cls, prompt: str, **options: Unpack[SendOptions]) -> "Run":
        return await sync_to_async(cls.send)(prompt, **options)

    @classmethod
    async def arun(cls, prompt: str, **options: Unpack[RunOptions]) -> "Run":
        return cast("Run", await lazy_imports.inline.arun(cls, prompt, **options))


class Network(Agent):
    """Agents that take turns on one thread and share the network's state."""

    agents: ClassVar[Sequence[type[Agent]]] = ()
    max_turns: ClassVar[int] = 10
    max_steps = 100

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Without its own `state_model`, use the member's model that is a subclass of all the other members' models.
        needed = [model for agent in cls.agents if isinstance(model := getattr(agent, "state_model", None), type)]
        fitting = (model for model in needed if all(issubclass(model, other) for other in needed))
        cls.state_model = cls.state_model or next(fitting, None)

    def route(self, ctx: RunContext) -> type[Agent] | None:
        """The next agent, or None to end. Return `super().route(ctx)` to let a model choose."""
        return ModelChooses


class ModelChooses(Agent):
    """Not an agent: what `Network.route` returns to leave the decision to a model."""


def overridden_hooks(agent: type[Agent]) -> list[str]:
    """The names of the hook methods that the agent overrides."""
    base = Network if issubclass(agent, Network) else Agent
    hooks = [name for name, value in (vars(Agent) | vars(base)).items() if isfunction(value) and name[0] != "_"]
    return [name for name in hooks if getattr(agent, name) is not getattr(base, name)]
