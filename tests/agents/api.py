from pydantic import BaseModel

from agentenkit import Agent, Ask, RunContext, ToolResult, Wait, tool
from tests.testapp.models import Effect


class Notes(BaseModel):
    draft: str = ""
    status: str = "new"
    secret: str = "private-state"


@tool(idempotent=True)
def echo(text: str) -> str:
    return text


@tool(idempotent=True)
def look_up() -> ToolResult:
    sources = [{"title": "Manual", "url": "https://example.com/manual"}]
    return ToolResult("private-content", display="Found it", sources=sources)


@tool
def explode() -> str:
    raise RuntimeError("private-detail")


@tool(atomic=True, approval=lambda ctx, amount: True if amount < 100 else "testapp.approve_refund")
def refund(ctx: RunContext, amount: int) -> str:
    Effect.objects.create(name="refund", key=str(ctx.thread.pk), value=amount)
    return f"Refunded {amount}"


@tool
def ask_colour() -> Ask:
    return Ask("Which colour?", choices=["red", "blue"])


@tool(idempotent=True)
def await_parcel(ctx: RunContext) -> Wait:
    return Wait("parcel", key=ctx.thread.pk)


@tool(idempotent=True)
def write(ctx: RunContext, status: str) -> str:
    ctx.state.status = status
    ctx.emit("written", {"status": status}, durable=True)
    return ctx.state.draft


class Researcher(Agent):
    name = "api_researcher"
    tools = [echo]


class Clerk(Agent):
    name = "api_clerk"
    access = "users"
    tools = [echo, look_up, explode, refund, ask_colour, await_parcel, write, Researcher]
    state_model = Notes
    shared = ["draft", "status"]
    writable = ["draft"]


class Unstreamed(Agent):
    name = "api_unstreamed"
    access = "users"
    stream = False


class Greeter(Agent):
    name = "api_greeter"
    access = "anyone"


class Frugal(Agent):
    name = "api_frugal"
    access = "users"
    tools = [echo]
    budgets = [{"PER": "run", "TOKENS": 6000}]
