"""The agent behind the tests of clicks."""

from agentenkit import Agent, tool
from tests.agents.chat import gated


@tool(atomic=True, approval=lambda ctx, amount, to="": to or True)
def pay_out(amount: int, to: str = "") -> str:
    """Pay money out. `to` is the permission that approves it."""
    return "paid"


class Clerk(Agent):
    name = "clicks_clerk"
    access = "users"
    tools = [pay_out, gated]
