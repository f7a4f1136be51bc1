"""Agents that are served over MCP."""

import time
from datetime import timedelta
from decimal import Decimal
from io import BytesIO

from django.core.files.base import ContentFile
from PIL import Image
from pydantic import BaseModel

from agentenkit import Agent, Ask, HandOver, Preview, RunContext, ToolError, ToolResult, Wait, tool
from tests.testapp.models import Effect


def picture():
    with BytesIO() as file:
        Image.new("RGB", (2, 2), "red").save(file, "PNG")
        return ContentFile(file.getvalue(), name="chart.png")


@tool(read_only=True, label="Add up")
def add(a: int, b: int = 1) -> dict:
    """Add two numbers."""
    return {"sum": a + b}


@tool(
    atomic=True,
    approval=lambda ctx, key, amount: True if amount < 100 else "testapp.approve_refund",
    preview=lambda ctx, key, amount: Preview(f"Pay back {amount}"),
    approval_timeout=timedelta(hours=1),
)
def pay_back(key: str, amount: Decimal) -> str:
    Effect.objects.create(name="pay_back", key=key, value=str(amount))
    return f"Paid back {amount}"


@tool(permission="testapp.request_refund")
def restricted(key: str) -> str:
    Effect.objects.create(name="restricted", key=key)
    return "Done"


@tool
def post_letter(key: str) -> str:
    """Ends when an effect named "release" has the key."""
    Effect.objects.create(name="post_letter", key=key)
    while not Effect.objects.filter(name="release", key=key).exists():
        time.sleep(0.05)
    return "Posted"


@tool(idempotent=True)
def report() -> ToolResult:
    files = [picture(), ContentFile("city,sales\nKöln,12\n", name="sales.csv"), ContentFile(b"\0\1", name="raw.bin")]
    return ToolResult({"rows": 1}, files=files, sources=[{"title": "Sales", "url": "/sales/"}])


@tool
def fail(politely: bool) -> str:
    raise ToolError("No such order.") if politely else RuntimeError("private-detail")


@tool
def choose() -> Ask:
    return Ask("Which colour?", choices=["red", "blue"])


@tool(idempotent=True)
def await_parcel(key: str) -> Wait:
    return Wait("parcel", key=key)


@tool
def fetch_person() -> HandOver:
    return HandOver("private-reason")


@tool(name="check")
def own_check() -> str:
    return "The agent's own"


@tool
def note(ctx: RunContext, text: str) -> list[str]:
    ctx.state.notes.append(text)
    return ctx.state.notes


class Notes(BaseModel):
    notes: list[str] = []


class Scout(Agent):
    name = "served_scout"
    tools = [pay_back]


class Served(Agent):
    name = "served"
    description = "Runs the shop."
    access = "users"
    serve_mcp = True
    state_model = Notes
    tools = [
        *(add, pay_back, restricted, post_letter, report, fail, choose),
        *(await_parcel, fetch_person, own_check, note, Scout),
    ]
