from agentenkit import Agent, tool


@tool
def noop(n: int) -> str:
    """Do nothing."""
    return "ok"


class Plain(Agent):
    name = "plain"
    access = "users"
    tools = [noop]


class Elsewhere(Agent):
    name = "elsewhere"
    queue = "elsewhere"
