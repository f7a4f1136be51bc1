"""What a case holds: a line of a JSON Lines file, and the content of a `Case` row."""

from typing import Annotated, Any, Literal

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    StringConstraints,
    model_serializer,
    model_validator,
)

NAME_CHARS = 200

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=NAME_CHARS)]
Words = Annotated[str, StringConstraints(pattern=r"\S")]


def _listed(value: Any) -> Any:
    """One text may be given without its list."""
    return ([value] if value else []) if isinstance(value, str) else value


def _named(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value


class Strict(BaseModel):
    # A misspelt key would otherwise be an expectation that is never checked.
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, value: Any) -> Any:
        """Programs write null for what they leave out."""
        return {key: item for key, item in value.items() if item is not None} if isinstance(value, dict) else value


class RecordedSource(Strict):
    title: str = ""
    url: str = ""
    passage: str = ""


class RecordedCall(Strict):
    """What a tool answered."""

    name: Name
    # None: it answers a call with any arguments.
    arguments: dict[str, JsonValue] | None = None
    result: JsonValue = None
    # With "failed" and "rejected", `result` is what the model was told.
    status: Literal["done", "failed", "rejected"] = "done"
    # The result ended the run.
    final: bool = False
    # What people saw in place of the result. The answer of a final result is made of it.
    display: JsonValue = None
    # What the model may cite. A trial numbers them anew.
    sources: list[RecordedSource] = []
    # The fields of the state that the tool changed.
    state: dict[str, JsonValue] = {}
    # The subagent or member that made the call. Empty: any.
    agent: str = ""


class Turn(Strict):
    """An earlier message. An assistant's `tools` are the calls that it made with this message."""

    role: Literal["user", "assistant"]
    text: str = Field("", validation_alias=AliasChoices("text", "content"))
    tools: list[RecordedCall] = []


class ExpectedCall(Strict):
    """Matches a call of this tool that has at least these arguments. Without any, it is written as its name."""

    name: Name
    arguments: dict[str, JsonValue] = {}

    @model_serializer
    def _shortest(self) -> Any:
        return {"name": self.name, "arguments": self.arguments} if self.arguments else self.name


Calls = Annotated[list[Annotated[ExpectedCall, BeforeValidator(_named)]], BeforeValidator(_listed)]
Texts = Annotated[list[Words], BeforeValidator(_listed)]


class Expect(Strict):
    calls: Calls = []
    no_calls: Calls = []
    contains: Texts = []
    not_contains: Texts = []
    # Fields of the agent's `output_model`, each with its value.
    output: dict[str, JsonValue] = {}
    # Sentences that a model judges the answer against, one at a time.
    judge: Texts = []
    # Names in `functions.registered()`.
    functions: Texts = []


class CaseSpec(Strict):
    name: Name
    prompt: Words
    history: list[Turn] = []
    # The thread's state before the prompt.
    state: dict[str, JsonValue] = {}
    # As in `Thread.subject`, such as "shop.order:7".
    subject: Annotated[str, StringConstraints(max_length=255)] = ""
    tools: list[RecordedCall] = []
    expect: Expect = Expect()

    def dump(self) -> dict[str, Any]:
        """In its shortest form."""
        data = self.model_dump(mode="json", exclude_defaults=True)
        if len(self.expect.judge) == 1:
            data["expect"]["judge"] = self.expect.judge[0]
        return data
