from agentenkit import Agent, RunContext, tool


@tool(idempotent=True)
def announce(ctx: RunContext, text: str) -> None:
    ctx.emit("announced", text)


class Crier(Agent):
    name = "crier"
    access = "users"
    tools = [announce]
