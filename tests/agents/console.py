"""Agents for the tests of the admin, of moderation and of data."""

from pydantic import BaseModel, PositiveInt

from agentenkit import Agent, Ask, RunContext, ToolResult, tool
from tests.testapp.models import Effect


@tool(idempotent=True)
def look_up(ctx: RunContext, query: str) -> ToolResult:
    """Look something up."""
    ctx.progress(f"Looking for {query}")
    return ToolResult(f"private {query}", display=f"shown {query}")


@tool(atomic=True, approval=True)
def pay(note: str) -> str:
    """Pay, if the user agrees."""
    Effect.objects.create(name="console.pay")
    return f"paid {note}"


@tool(atomic=True, approval="testapp.approve_refund")
def pay_much(amount: PositiveInt) -> str:
    """Pay, if a manager agrees."""
    return f"paid {amount}"


@tool
def inquire(question: str) -> Ask:
    """Ask the user."""
    return Ask(question)


@tool
def break_down(why: str) -> str:
    """Fail."""
    raise RuntimeError(why)


class Notes(BaseModel):
    public: str = ""
    hidden: str = ""


class Assistant(Agent):
    name = "console-assistant"
    description = "Does the clerk's errands."
    tools = [look_up]


class Clerk(Agent):
    name = "console-clerk"
    access = "users"
    instructions = "You are a clerk."
    tools = [look_up, pay, pay_much, inquire, break_down, Assistant]
    state_model = Notes
    shared = ["public"]


class Caseworker(Agent):
    name = "console-caseworker"
    access = "users"
    subject_model = Effect
