"""The agents of the stored releases in tests/upgrade. Released code runs this file too: use only documented names."""

from decimal import Decimal

from pydantic import BaseModel

from agentenkit import Agent, Ask, Network, RunContext, ToolResult, Wait, tool
from agentenkit.errors import OutcomeUnknown
from agentenkit.memory import Memories
from tests.testapp.models import Effect


class Notes(BaseModel):
    seen: list[int] = []


@tool(idempotent=True)
def look_up(ctx: RunContext, number: int) -> ToolResult:
    ctx.state.seen.append(number)
    ctx.emit("looked-up", number, durable=True)
    return ToolResult({"margin": 3}, display={"status": "Grüße 📦"}, sources=["https://example.com/orders"])


@tool(atomic=True, approval="testapp.approve_refund")
def refund(ctx: RunContext, amount: Decimal, express: bool = False) -> str:
    Effect.objects.create(name="refund", key=str(ctx.thread.pk), value=[str(amount), express])
    return "Refunded."


@tool(idempotent=True)
def ask_colour() -> Ask:
    return Ask("Which colour?", choices=["red", "blue"])


@tool(idempotent=True)
def await_payment(invoice: int) -> Wait:
    return Wait("upgrade.paid", key=invoice)


@tool
def post_letter(ctx: RunContext) -> str:
    """The post office gives no answer the first time."""
    if Effect.objects.get_or_create(name="letter", key=ctx.idempotency_key)[1]:
        raise OutcomeUnknown
    return "Posted."


class Helper(Agent):
    name = "upgrade_helper"
    tools = [refund]


class Clerk(Agent):
    name = "upgrade_clerk"
    access = "users"
    tools = [look_up, refund, ask_colour, await_payment, post_letter, Helper, Memories()]
    state_model = Notes
    shared = ["seen"]


class Desk(Network):
    name = "upgrade_desk"
    access = "users"
    agents = [Clerk]

    def route(self, ctx):
        return None if ctx.turn_count else Clerk
