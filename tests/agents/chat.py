"""The agents behind the chat page's tests."""

from pydantic import BaseModel

from agentenkit import Agent, RunContext, ToolError, ToolResult, tool
from agentenkit.conf import config
from tests.support.waiting import eventually
from tests.testapp.models import Effect


class Desk(BaseModel):
    draft: str = ""
    secret: str = "never-leaves-the-server"


@tool(idempotent=True)
def look_up(number: int) -> dict:
    """Find an order."""
    if number < 0:
        raise ToolError("There is no such order.")
    return {"number": number, "status": "shipped"}


@tool(atomic=True, approval=True)
def pay_back(key: str, amount: int) -> str:
    """Pay money back."""
    Effect.objects.create(name="pay_back", key=key, value=amount)
    return "paid"


@tool(idempotent=True)
def gated(ctx: RunContext, key: str) -> str:
    """Works until the test adds an Effect with this key."""
    ctx.progress("Halfway there")
    eventually(Effect.objects.filter(name="gate", key=key).exists)
    return "through"


@tool(idempotent=True)
def cite(sources: list[dict[str, str]]) -> ToolResult:
    """Search the manual."""
    return ToolResult("for-the-model-only", display="Two pages found", sources=sources)


@tool(idempotent=True)
def parrot(text: str) -> str:
    """Say it back."""
    return text


@tool(idempotent=True)
def forecast(city: str) -> dict:
    """Has a card of its own."""
    return {"degrees": 21}


@tool(idempotent=True)
def announce(ctx: RunContext, name: str, durable: bool = False) -> str:
    """Tell the page."""
    ctx.thread.emit(name, {"order": 7}, durable=durable)
    return "told"


@tool(idempotent=True)
def write_draft(ctx: RunContext, text: str) -> str:
    """Change the shared draft."""
    ctx.state.draft = text
    return "written"


class Researcher(Agent):
    name = "chat_researcher"
    description = "Finds things out."
    tools = [look_up, pay_back]


class Helper(Agent):
    name = "helper"
    description = "Answers questions about orders."
    access = "users"
    tools = [look_up, pay_back, gated, cite, parrot, forecast, announce, Researcher]
    models = [alias for alias in config().models if alias == "second"]


class Writer(Agent):
    name = "chat_writer"
    access = "users"
    state_model = Desk
    shared = ["draft"]
    tools = [write_draft]


class Greeter(Agent):
    name = "chat_greeter"
    access = "anyone"
    budgets = []
