import time

from django.conf import settings
from django.contrib.auth import get_user_model
from django.db.models import F
from pydantic import BaseModel

from agentenkit import Agent, Network, RunContext, tool
from tests.benchmarks.host.models import Record


@tool
def noop(n: int) -> str:
    """Do nothing."""
    return "ok"


@tool(idempotent=True)
def list_orders(count: int) -> list[dict]:
    """List sample orders."""
    return [{"id": n, "item": f"Sample item {n}", "city": "Tromsø", "total": n * 1.25} for n in range(count)]


@tool(approval=True)
def refund(amount: int) -> str:
    """Refund an amount."""
    return "refunded"


def look_up(key: str, limit: int = 10, exact: bool = False) -> str:
    """Look a key up in one of many sources."""
    return "nothing"


class Assistant(Agent):
    """The yardstick's agent: as the peers', it has one tool and no instructions."""

    name = "assistant"
    access = "users"
    serve_mcp = True
    tools = [noop]


class OnResponses(Assistant):
    name = "responses"
    model = "responses"


class OnAnthropic(Assistant):
    name = "anthropic"

    def get_model(self, ctx: RunContext) -> dict:
        # Not in MODELS, so that in the other benchmarks the worker holds one SDK, as the peers do.
        return {"MODEL": "anthropic:claude-sonnet-4-6", **settings.MOCK}


class Helper(Agent):
    name = "helper"
    description = "Does one task."


class Clerk(Assistant):
    name = "clerk"
    tools = [noop, list_orders, refund, Helper]


def query_and_sleep(seconds: float) -> str:
    """Make one query, and then keep the connection."""
    get_user_model().objects.exists()
    time.sleep(seconds)
    return "done"


class Delegator(Agent):
    name = "delegator"
    description = "Splits a task."
    tools = [Helper]


class Neighbour(Assistant):
    name = "neighbour"
    tools = [tool(query_and_sleep, name="slow"), tool(query_and_sleep, name="hung", timeout=1), Delegator]


class Equipped(Assistant):
    name = "equipped"
    tools = [noop, *(tool(look_up, name=f"look_up_{n}") for n in range(100))]


class Pair(Network):
    name = "pair"
    access = "users"
    serve_mcp = True
    agents = [Helper, Assistant]
    turns = 2

    def route(self, ctx: RunContext) -> type[Agent] | None:
        return self.agents[ctx.turn_count % 2] if ctx.turn_count < self.turns else None


class Relay(Pair):
    name = "relay"
    turns = 8


class Result(BaseModel):
    record: int


class Classifier(Agent):
    name = "classifier"
    subject_model = Record
    output_model = Result

    def on_output(self, ctx: RunContext, output: Result) -> None:
        Record.objects.filter(pk=ctx.subject.pk).update(result=output.record, saves=F("saves") + 1)
