"""The protocol's methods for one request. Each parses, calls an action, and renders the outcome."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from django.core import signing
from django.utils.translation import gettext as _
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext

from agentenkit import access, actions, db
from agentenkit.api.authentication import Caller
from agentenkit.api.decorators import refuse_if_database_is_away
from agentenkit.api.parsers import parse
from agentenkit.conf import config
from agentenkit.definitions.agents import Agent
from agentenkit.errors import Refused
from agentenkit.mcp_server import older_tasks, outcomes, results, tasks, tools
from agentenkit.mcp_server.outcomes import Outcome
from agentenkit.mcp_server.transport import Exchange
from agentenkit.models import Run
from agentenkit.models.event import digest
from agentenkit.utils import values

logger = logging.getLogger(__name__)

Context = ServerRequestContext[Any]

IDEMPOTENCY_KEY = "agentenkit/idempotencyKey"
# A client that has tasks polls by itself, so it is kept waiting only for a quick call.
TASK_SECONDS = 0.5


class Handlers:
    def __init__(self, exchange: Exchange, caller: Caller, agent: type[Agent], subject: Any) -> None:
        self.exchange, self.caller, self.user, self.agent, self.subject = exchange, caller, caller.user, agent, subject
        self.renderer = results.Renderer(exchange.request)

    def server(self) -> Server[Any]:
        server = Server(
            self.agent.name,
            version="1",
            instructions=str(self.agent.description) or None,
            # No argument is mirrored in a header. Without this, the SDK would list the tools for each call to find out.
            get_tool_input_schema=lambda name: None,
            on_list_tools=self._handler(self.list_tools),
            on_call_tool=self._handler(self.call_tool),
        )
        server.extensions[tasks.EXTENSION] = {}
        server.add_method(tasks.GET, self._handler(self.get_task))
        server.add_method(tasks.UPDATE, self._handler(self.update_task))
        server.add_method(tasks.CANCEL, self._handler(self.cancel_task))
        server.add_method(older_tasks.RESULT, self._handler(self.task_result))
        server.middleware.append(partial(older_tasks.middleware, self._handler(self.create_older_task)))
        return server

    def _handler(self, method: Callable[[Context, Any], Any]) -> Any:
        def handle(ctx: Context, params: Any) -> Any:
            try:
                with refuse_if_database_is_away():
                    return method(ctx, params)
            except MCPError:
                raise
            except Refused as refused:
                if method == self.call_tool and refused.reason != "unknown_tool":
                    return results.refusal(refused)
                raise MCPError(types.INVALID_PARAMS, refused.message) from None
            except Exception:
                # For older revisions, the SDK would send the exception's text.
                logger.exception("An MCP request failed.")
                raise MCPError(types.INTERNAL_ERROR, _("Something went wrong on our side.")) from None

        return self.exchange.on_request_thread(handle)

    def list_tools(self, ctx: Context, params: Any) -> types.ListToolsResult:
        found = actions.callable_tools(self.user, self.agent, self.subject)
        return types.ListToolsResult(tools=tools.listing(self.agent, found))

    def call_tool(self, ctx: Context, params: types.CallToolRequestParams) -> Any:
        arguments = self._arguments()
        if params.name == tools.CHECK:
            run = actions.own_run(self.user, self.agent, parse(tools.Check, arguments).id)
            return self.renderer.result(self._wait(run, config().mcp_wait_seconds))
        signer = signing.Signer(salt=digest(__name__, self.user.pk, params.name, values.dumps(arguments)))
        if params.request_state is not None:
            return self.renderer.result(self._after_elicitation(signer, params))
        run = self._start(ctx, params.name, arguments)
        has_tasks = _has_tasks(ctx)
        outcome = self._wait(run, min(config().mcp_wait_seconds, TASK_SECONDS if has_tasks else float("inf")))
        if outcome.is_open and has_tasks:
            return {"resultType": "task", **tasks.summary(outcome, self.renderer)}
        if requests := self._elicitations(ctx, outcome):
            return types.InputRequiredResult(input_requests=dict(requests), request_state=signer.sign(str(run.pk)))
        return self.renderer.result(outcome)

    def create_older_task(self, ctx: Context, params: types.CallToolRequestParams) -> dict[str, Any]:
        run = self._start(ctx, params.name, self._arguments())
        return older_tasks.created(self._wait(run, min(config().mcp_wait_seconds, TASK_SECONDS)), self.renderer)

    def _arguments(self) -> dict[str, Any]:
        # Parsed again, since the SDK's floats lose a decimal's digits.
        return values.loads(self.exchange.body)["params"].get("arguments") or {}

    def _start(self, ctx: Context, name: str, arguments: dict[str, Any]) -> Run:
        key = str((ctx.meta or {}).get(IDEMPOTENCY_KEY) or "")
        if name == tools.ASK:
            asked = parse(tools.Ask, arguments)
            return actions.ask(
                self.user, self.agent, asked.prompt, subject=self.subject, thread_id=asked.thread_id, key=key
            )
        name, thread_id = tools.own_name(name), None
        if "threadId" in arguments:
            found = actions.callable_tools(self.user, self.agent, self.subject)
            if any(tool.name == name and tools.takes_thread_id(self.agent, tool) for tool in found):
                thread_id = arguments.pop("threadId")
        return actions.call_tool(
            self.user, self.agent, name, arguments, subject=self.subject, thread_id=thread_id, key=key
        )

    def _wait(self, run: Run, seconds: float, *, for_cards: bool = False) -> Outcome:
        def is_settled(outcome: Outcome) -> bool:
            return outcome.state != "working" and not (for_cards and any(each.can_respond for each in outcome.pending))

        try:
            return outcomes.wait(self.caller, self.agent, run, seconds, is_settled)
        except Exception as error:
            if not db.is_transient(error):
                raise
            # The call was accepted, and an error would make the client repeat it.
            return Outcome(run, "working")

    def _after_elicitation(self, signer: signing.Signer, params: types.CallToolRequestParams) -> Outcome:
        """The client's response only says whether the user opened the page. It never answers the card."""
        try:
            run = actions.own_run(self.user, self.agent, signer.unsign(params.request_state or ""))
        except signing.BadSignature:
            raise MCPError(types.INVALID_PARAMS, "The requestState does not belong to this request.") from None
        opened = any(getattr(each, "action", "") == "accept" for each in (params.input_responses or {}).values())
        return self._wait(run, config().mcp_wait_seconds, for_cards=opened)

    def _elicitations(self, ctx: Context, outcome: Outcome) -> dict[str, types.ElicitRequest]:
        """Ask the client to open the cards that its own user may answer."""
        capabilities = ctx.session.client_capabilities
        if not (capabilities and capabilities.elicitation and capabilities.elicitation.url is not None):
            return {}
        return {
            f"{each.call.pk}:{each.call.seq}": types.ElicitRequest(
                params=types.ElicitRequestURLParams(message=f"{each.label}: {each.call.label}", url=url)
            )
            for each in outcome.pending
            if each.can_respond and (url := self.renderer.card_url(each))
        }

    def _task(self, ctx: Context, params: tasks.Params) -> Outcome:
        if not (_has_tasks(ctx) or older_tasks.applies(ctx)):
            required: dict[str, Any] = {"requiredCapabilities": {"extensions": {tasks.EXTENSION: {}}}}
            raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, "The client did not declare tasks.", required)
        return outcomes.read(self.user, self.agent, params.task_id)

    def get_task(self, ctx: Context, params: tasks.Params) -> tasks.Result:
        outcome = self._task(ctx, params)
        if older_tasks.applies(ctx):
            return older_tasks.details(outcome, self.renderer)
        return tasks.details(outcome, self.renderer, self._elicitations(ctx, outcome))

    def update_task(self, ctx: Context, params: tasks.Params) -> tasks.Result:
        """Only acknowledges: a card is answered on its page."""
        self._task(ctx, params)
        return tasks.Result()

    def cancel_task(self, ctx: Context, params: tasks.Params) -> tasks.Result:
        outcome = self._task(ctx, params)
        run = outcome.run
        if run.active:
            access.writable_thread(self.user, run.thread_id)
            actions.stop_run(run)
        if not older_tasks.applies(ctx):
            return tasks.Result()
        if not outcome.is_open:
            raise MCPError(types.INVALID_PARAMS, "The task has already ended.")
        return older_tasks.details(self._wait(run, config().mcp_wait_seconds), self.renderer)

    def task_result(self, ctx: Context, params: tasks.Params) -> tasks.Result:
        """A card can wait for days, so this gives what the call would have: after a while, the id and the link."""
        if not older_tasks.applies(ctx):
            raise MCPError(types.METHOD_NOT_FOUND, "Method not found", ctx.method)
        outcome = self._wait(self._task(ctx, params).run, config().mcp_wait_seconds, for_cards=True)
        return older_tasks.result(outcome, self.renderer)


def _has_tasks(ctx: Context) -> bool:
    capabilities = ctx.session.client_capabilities
    return bool(capabilities and tasks.EXTENSION in (capabilities.extensions or ()))
