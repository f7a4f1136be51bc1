from collections.abc import AsyncIterator, Mapping
from functools import partial
from typing import Any, ClassVar

from ag_ui import core
from django.core.exceptions import ImproperlyConfigured

from agentenkit.agui.client import calls
from agentenkit.agui.client.model import RemoteModel
from agentenkit.definitions.agents import Agent
from agentenkit.definitions.context import RunContext
from agentenkit.definitions.tools import Tool
from agentenkit.parts import Call
from agentenkit.utils import values


class RemoteAgent(Agent):
    """An agent that speaks AG-UI: at `url`, or in this process if `run_agent` is overridden. Its `tools` run here."""

    url: ClassVar[str] = ""
    # Whether a request that may have begun can be sent again after a crash. Otherwise the run fails.
    idempotent: ClassVar[bool] = False
    lends_model = False
    # It runs tools of its own.
    runs_in_trials = False
    # Its tools, state or events may be all of its answer. `RemoteModel` fails a run that gives nothing at all.
    allow_empty = True

    def __init_subclass__(cls) -> None:
        if vars(cls).get("name") and not (cls.url or cls.run_agent is not RemoteAgent.run_agent):
            hint = "Set its `url`, or override `run_agent`."
            raise ImproperlyConfigured(f"The remote agent {cls.name!r} has nowhere to run.\n\tHINT: {hint}")
        super().__init_subclass__()

    def get_headers(self, ctx: RunContext) -> Mapping[str, str]:
        """Sent with each request, and never stored."""
        return {}

    def get_context(self, ctx: RunContext) -> Mapping[str, Any]:
        """The input's `context`: values by their descriptions."""
        return {}

    def get_forwarded_props(self, ctx: RunContext) -> Any:
        return {}

    def run_agent(self, input: core.RunAgentInput, headers: Mapping[str, str]) -> AsyncIterator[Any]:
        """One run's events, as models or dicts. It runs on the event loop, so it must not block."""
        # A web process never runs an agent, and need not load the HTTP libraries.
        from agentenkit.agui.client.http import post

        return post(self.url, headers, input)

    def get_model(self, ctx: RunContext) -> Mapping[str, Any]:
        context = [
            core.Context(description=description, value=value if isinstance(value, str) else values.dumps(value))
            for description, value in values.clean_json(dict(self.get_context(ctx))).items()
        ]
        props = values.clean_json(self.get_forwarded_props(ctx))
        start = partial(self.run_agent, headers=dict(self.get_headers(ctx)))
        return {
            "MODEL": RemoteModel(self, ctx, start, idempotent=self.idempotent, context=context, forwarded_props=props)
        }

    def get_tool_for(self, ctx: RunContext, call: Call) -> Tool | None:
        return calls.tool_for(call)
