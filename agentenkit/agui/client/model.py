"""A remote agent in the place of one step's model."""

import logging
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ag_ui import core
from django.utils.translation import gettext as _

from agentenkit.agui.client import calls
from agentenkit.agui.client.connection import Connection, StreamBroken, resume
from agentenkit.agui.client.messages import messages_of
from agentenkit.agui.client.replies import RemoteRun, ReplyBuilder
from agentenkit.agui.client.validation import ProtocolError
from agentenkit.definitions.agents import Agent
from agentenkit.definitions.context import RunContext
from agentenkit.engine.agent_step import FAILURE
from agentenkit.engine.exceptions import EmptyReply, Failure
from agentenkit.engine.guards import GuardedRequest
from agentenkit.engine.history import is_empty
from agentenkit.errors import Refused
from agentenkit.llm.types import Listener, ModelFailure, Reply, Request, Result, Usage
from agentenkit.models import Message, Step, ToolCall
from agentenkit.parts import Call
from agentenkit.utils import values

logger = logging.getLogger(__name__)


class RemoteModel:
    """A `LocalModel`. It is made on the worker's thread, where it reads all that it needs from the database."""

    def __init__(
        self,
        agent: Agent,
        ctx: RunContext,
        start: Callable[[core.RunAgentInput], AsyncIterator[Any]],
        *,
        idempotent: bool,
        **inputs: Any,
    ) -> None:
        self.ctx, self.start, self.inputs, self.idempotent = ctx, start, inputs, idempotent
        self.error_messages = {
            "remote_protocol": _("The remote agent's answer did not follow the protocol."),
            "remote_broken": _("The remote agent's answer broke off. It may have done part of its work."),
            "remote_error": _("The remote agent could not finish."),
            "remote_cancelled": _("The remote agent was stopped before it finished."),
        }
        # Made here, where the run's language is active.
        self.empty = EmptyReply()
        run = ctx.run
        self.thread_id = str(run.pk if run.root_id else ctx.thread.pk)
        self.shared = list(run.definition.shared) if run.definition and ctx.state is not None else []
        said = Message.objects.filter(thread=ctx.thread, parent_call=run.parent_call_id, superseded=False)
        answers = said.filter(agent=agent.name, role=Message.Role.ASSISTANT).order_by("seq")
        self.kept = answers.filter(provider__has_key="state").values_list("provider", flat=True).last() or {}
        self.state = self.kept.get("state", {})
        if self.shared:
            ours = values.clean_json(ctx.state.model_dump(mode="json", include=set(self.shared)))
            self.state = (self.state if isinstance(self.state, dict) else {}) | ours
        # The interrupts that it waits on, each with its card.
        self.cards: list[tuple[Call, ToolCall]] = []
        self.resumed: dict[str, Call] = {}
        self.suspended, self.finished, self.user_wrote_since = "", False, False
        if last := answers.last():
            self.user_wrote_since = said.filter(role=Message.Role.USER, seq__gt=last.seq).exists()
            if last.run_id == run.pk:
                self.suspended, self.finished = last.provider.get("connection", ""), "finished" in last.provider
            self._read_answers(last)
        # An approval that may have arrived is sent again only by a person's retry, even to an idempotent remote.
        if run.epoch > 1 and not self.finished and (not idempotent or (self.cards and not self.user_wrote_since)):
            lost = run.steps.filter(agent=agent.name, status=Step.Status.ABANDONED, seq__gt=last.seq if last else 0)
            if lost.exists():
                raise self._failure("remote_broken", "The worker was lost while the remote agent acted on the request.")

    def _read_answers(self, last: Message) -> None:
        asked = [part for part in last.content if isinstance(part, Call)]
        if not any("interrupt" in each.provider for each in asked):
            return
        for call in last.calls.order_by("position"):
            each = asked[call.position]
            if "interrupt" in each.provider:
                self.cards.append((each, call))
            if each.provider.get("kind") in ("approval", "held") and not each.provider.get("made"):
                self.resumed[each.id] = replace(each, arguments=values.dumps(call.arguments))

    def _failure(self, code: str, detail: str) -> Failure:
        return Failure(code, self.error_messages[code], detail[:2000])

    def _connect(self, request: Request) -> Connection:
        if self.suspended and not self.idempotent:
            raise self._failure("remote_broken", "The connection was lost between two steps of the remote's run.")
        results = {part.id: part for turn in request.turns for part in turn.parts if isinstance(part, Result)}
        entries = [
            calls.resume_entry(asked, call, results.get(asked.id), abandoned=self.user_wrote_since)
            for asked, call in self.cards
        ]
        messages = messages_of(request.turns, set(self.resumed))
        known = {each.id for each in messages}
        known |= {part.id for turn in request.turns for part in turn.parts if isinstance(part, Call)}
        if request.instructions:
            messages.insert(0, core.SystemMessage(id="instructions", content=request.instructions))
        given = core.RunAgentInput(
            thread_id=self.thread_id,
            run_id=str(uuid.uuid4()),
            protocol_version=core.PROTOCOL_VERSION,
            state=self.state,
            messages=messages,
            tools=[core.Tool(name=t.name, description=t.description, parameters=t.schema) for t in request.tools],
            resume=entries or None,
            **self.inputs,
        )
        return Connection(self.start(given), RemoteRun(self.state, known, dict(self.resumed)))

    async def complete(self, request: Request, listener: Listener) -> Reply:
        """The step ends early when the remote has run its own calls, so that they are stored before it goes on."""
        if isinstance(request, GuardedRequest) and request.kind != "answer":
            raise ModelFailure("rejected", f"A remote agent writes no {request.kind}: it might act on the text again.")
        if self.finished:
            return Reply([], Usage())
        connection = resume(self.suspended) or self._connect(request)
        builder, suspended = ReplyBuilder(connection.remote_run, listener), ""
        acted = bool(self.suspended or (self.cards and not self.user_wrote_since))
        try:
            while not suspended and (event := await connection.next()):
                builder.add_event(event)
                if isinstance(event, core.CustomEvent):
                    acted = True
                    with suppress(Refused):
                        self.ctx.emit(event.name, event.value)
                elif isinstance(event, core.ToolCallResultEvent) and builder.calls_finished:
                    suspended = connection.suspend()
        except ProtocolError as error:
            return self._fail(builder, "remote_protocol", str(error))
        except StreamBroken as error:
            return self._fail(builder, "remote_broken", str(error))
        except Exception as error:
            # An agent in this process may raise anything.
            if is_empty(builder.text_parts(last=True)):
                raise
            logger.exception("A remote agent failed after it had begun to answer.")
            return self._fail(builder, "remote_error", type(error).__name__)
        finally:
            if not suspended:
                connection.close()
        if not suspended and (problem := builder.problem()):
            return self._fail(builder, *problem)
        reply = builder.reply({tool.name for tool in request.tools})
        reply.provider = self._keep_state(connection.remote_run.state)
        if is_empty(reply.parts) and not (acted or reply.provider):
            raise self.empty
        if suspended:
            reply.provider["connection"] = suspended
        elif builder.calls_finished and not any("interrupt" in part.provider for part in reply.parts):
            # Results are followed by another step, which must not ask the remote again.
            reply.provider["finished"] = True
        return reply

    def _fail(self, builder: ReplyBuilder, code: str, detail: str) -> Reply:
        """The text that has arrived is kept. The step's calls and its changes to the state are not."""
        failure, parts = self._failure(code, detail), builder.text_parts(last=True)
        if is_empty(parts):
            raise failure from None
        usage = builder.usage() if builder.end else None
        return Reply(parts, usage, provider={FAILURE: [failure.code, failure.message, failure.detail]})

    def _keep_state(self, state: Any) -> dict[str, Any]:
        """The shared fields go into ours, which the engine validates. All of it is kept for the remote's next run."""
        if values.same(state, self.state):
            return {}
        state = values.clean_json(state)
        if self.shared and isinstance(state, dict):
            self.ctx.state = self.ctx.state.model_copy(update={key: state[key] for key in self.shared if key in state})
        return {"state": state}
