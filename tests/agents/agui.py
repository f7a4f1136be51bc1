from django import forms

from agentenkit import Agent, Ask, Network, tool
from agentenkit.agui import RemoteAgent
from agentenkit.agui.server.interrupts import APPROVAL_SCHEMA
from tests.agents.api import Clerk, Researcher, refund


class Address(forms.Form):
    street = forms.CharField()
    floor = forms.IntegerField(required=False)


@tool
def ask_address() -> Ask:
    return Ask("Where to?", form=Address)


class Cashier(Agent):
    name = "agui_cashier"
    tools = [refund]


class Copilot(Clerk):
    name = "agui_copilot"
    browser_tools = True
    tools = [*Clerk.tools, ask_address, Cashier]


class Desk(Network):
    name = "agui_desk"
    access = "users"
    agents = [Researcher]

    def route(self, ctx):
        return None if ctx.agents_run else Researcher


class Proxy(RemoteAgent):
    """Reaches the agent whose address the test sends along."""

    name = "agui_proxy"
    access = "users"

    def get_headers(self, ctx):
        return {"X-Url": ctx.run.extra["url"]}

    def run_agent(self, input, headers):
        self.url = headers["X-Url"]
        return super().run_agent(input, {})


class Booker(RemoteAgent):
    """Asks for approval, then for seats, and says what it was told."""

    name = "agui_booker"
    access = "users"

    async def run_agent(self, input, headers):
        ids = {"threadId": input.thread_id, "runId": input.run_id}
        yield {"type": "RUN_STARTED", **ids}
        if not input.resume:
            yield {"type": "TOOL_CALL_CHUNK", "toolCallId": "c", "toolCallName": "book", "delta": '{"nights": 2}'}
            asks = {"id": "approve", "reason": "tool_call", "toolCallId": "c", "responseSchema": APPROVAL_SCHEMA}
        elif (entry := input.resume[0]).interrupt_id == "approve":
            booked = f"Booked {entry.payload['editedArgs']['nights']!r} nights"
            yield {"type": "TOOL_CALL_RESULT", "messageId": "r", "toolCallId": "c", "content": booked}
            schema = {"properties": {"seats": {"type": "integer", "title": "<b>Seats</b>"}}, "required": ["seats"]}
            asks = {"id": "seats", "reason": "input_required", "message": "How many?", "responseSchema": schema}
        else:
            yield {"type": "TEXT_MESSAGE_CHUNK", "messageId": "m", "delta": f"{entry.payload['seats']} seats"}
            asks = None
        outcome = {"type": "interrupt", "interrupts": [asks]} if asks else {"type": "success"}
        yield {"type": "RUN_FINISHED", **ids, "outcome": outcome}
