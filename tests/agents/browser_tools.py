from pydantic import BaseModel, Field

from agentenkit import Agent, Network, RunContext, tool


@tool(idempotent=True)
def server_time() -> str:
    """Tell the time on the server."""
    return "noon"


class Pilot(Agent):
    name = "pilot"
    access = "users"
    browser_tools = True
    tools = [server_time]


class Choosy(Agent):
    name = "choosy"
    access = "users"
    browser_tools = ["highlight"]


class Copilot(Agent):
    name = "copilot"
    browser_tools = True


class Cockpit(Network):
    name = "cockpit"
    access = "users"
    browser_tools = True
    agents = [Copilot]

    def route(self, ctx):
        return None if ctx.turn_count else Copilot


class Letter(BaseModel):
    text: str = Field(default="", max_length=100)
    copies: int = 1
    tags: list[str] = []
    signed: bool = False
    secret: str = "for the server"


@tool(idempotent=True)
def rewrite(ctx: RunContext, text: str) -> str:
    """Replace the letter, and give the text that it had."""
    old, ctx.state.text = ctx.state.text, text
    return old


class Scribe(Agent):
    name = "scribe"
    access = "users"
    state_model = Letter
    shared = ["text", "copies", "tags", "signed"]
    writable = ["text", "copies", "tags"]
    tools = [rewrite]
