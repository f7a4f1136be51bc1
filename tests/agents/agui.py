from django import forms

from agentenkit import Agent, Ask, Network, tool
from agentenkit.agui import RemoteAgent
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
