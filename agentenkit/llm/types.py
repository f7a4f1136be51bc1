"""Requests to a model and its replies, independent of the provider."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from decimal import Decimal
from typing import Any, Literal, Protocol

from agentenkit.conf import ModelConfig
from agentenkit.parts import Call, Reasoning, Source, Text

TextKind = Literal["text", "reasoning"]
PieceKind = Literal["text", "reasoning", "arguments"]
EmbeddingKind = Literal["query", "document"]
Vector = list[float]
# Called on the event loop with each piece of a reply. The pieces add up to the reply's `text_of` and `reasoning_of`.
# Tool arguments are only counted. It raises once the reply has passed MAX_REPLY_CHARS.
Listener = Callable[[PieceKind, str], None]

# In a part's `provider`: the JSON of a call or result of the provider's own tools.
NATIVE = "native"
# In a reply's `provider`: the provider interrupted its answer, and goes on when it is sent the reply back.
PAUSED = "paused"


@dataclass(frozen=True, slots=True)
class Media:
    """An image or PDF, as its bytes or as a URL that only the provider may fetch."""

    name: str
    media_type: str
    data: bytes = b""
    url: str = ""


@dataclass(frozen=True, slots=True)
class Result:
    id: str
    name: str
    text: str
    failed: bool = False


@dataclass(slots=True)
class Turn:
    """A user turn holds text and media; an assistant turn text, reasoning and calls; a tool turn their results."""

    role: Literal["user", "assistant", "tool"]
    parts: list[Text | Reasoning | Call | Media | Result]
    # As in the `Reply` that an assistant turn came from.
    provider: dict[str, Any] = field(default_factory=dict)
    # For the engine: the notes that belong at this place in the conversation.
    context: dict[str, str] = field(default_factory=dict, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class ToolSpec:
    name: str
    description: str
    schema: dict[str, Any]


@dataclass(slots=True)
class Request:
    model: ModelConfig
    instructions: str
    turns: list[Turn]
    tools: list[ToolSpec] = field(default_factory=list)
    # These override the model's OPTIONS.
    options: dict[str, Any] = field(default_factory=dict)
    # The answer's text must be JSON of this schema.
    output_schema: dict[str, Any] | None = None
    # A sentence with today's date. It is sent after the instructions, which a provider can then cache from day to day.
    date: str = ""
    # If set, a provider gets this in place of `date`, so that its cache holds. The turns then tell of later dates.
    first_date: str = ""
    # How often the provider may search the web. The engine sets it for each attempt, from the model's WEB_SEARCH.
    max_searches: int = 0


@dataclass(frozen=True, slots=True)
class Usage:
    """Input includes the cached tokens, and output the reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    # Of the tokens written to the cache, those kept for an hour, which cost more.
    cache_write_1h_tokens: int = 0
    _: KW_ONLY
    # Searches that the provider ran and charges for.
    web_searches: int = 0
    # The service tier that served the call, as `llm.tiers` names it. None: the one that was asked for.
    tier: str | None = None
    # What the provider says that it charged.
    cost_usd: Decimal | None = None
    # The provider ran a tool of its own whose price cannot be worked out.
    other_charges: bool = False
    # Reported before the call ended, so there may have been more output.
    partial: bool = False


@dataclass(slots=True)
class Reply:
    parts: list[Text | Reasoning | Call]
    # None where the provider reported none.
    usage: Usage | None = None
    # The token limit, MAX_REPLY_CHARS or something at the provider cut it off.
    truncated: bool = False
    # JSON that the provider wants back with this message.
    provider: dict[str, Any] = field(default_factory=dict)
    # What its text cites.
    sources: list[Source] = field(default_factory=list)


FailureCode = Literal[
    "rate_limited",
    "unavailable",
    "timeout",
    "cut",
    "credentials",
    "quota",
    "rejected",
    "context_length",
    "content",
    "malformed_call",
]


class ModelFailure(Exception):
    """`detail` is for operators, and holds no key."""

    def __init__(self, code: FailureCode, detail: str, *, retry_after: float | None = None) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail
        self.retry_after = retry_after

    @property
    def retryable(self) -> bool:
        return self.code in ("rate_limited", "unavailable", "timeout", "cut")


class LocalModel(Protocol):
    """A model written in Python. It runs on the event loop, so it must not block."""

    async def complete(self, request: Request, listener: Listener) -> Reply: ...
