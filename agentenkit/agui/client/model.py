"""A remote agent in the place of one step's model."""

import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ag_ui import core
from django.utils.translation import gettext as _

from agentenkit import values
from agentenkit.agui.client import calls
from agentenkit.agui.client.connection import Broken, Connection, unpark
from agentenkit.agui.client.history import messages_of
from agentenkit.agui.client.reading import Violation
from agentenkit.agui.client.segment import Carried, Segment
from agentenkit.definitions.agents import Agent
from agentenkit.definitions.context import RunContext
from agentenkit.engine.failures import Failure
from agentenkit.errors import Refused
from agentenkit.llm.types import Listener, Reply, Request
from agentenkit.models import Message, Step
from agentenkit.parts import Call


class RemoteModel:
    """A `LocalModel`. It is made on the worker's thread, where it reads all that it needs from the database."""

    def __init__(
        self, agent: Agent, ctx: RunContext, start: Callable[[core.RunAgentInput], AsyncIterator[Any]], **inputs: Any
    ) -> None:
        self.ctx, self.start, self.inputs = ctx, start, inputs
        self.words = {
            "remote_protocol": _("The remote agent's answer did not follow the protocol."),
            "remote_broken": _("The remote agent's answer broke off. It may have done part of its work."),
            "remote_error": _("The remote agent could not finish."),
            "remote_cancelled": _("The remote agent was stopped before it finished."),
        }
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
        self.parked = ""
        self.resume: list[core.ResumeEntry] = []
        self.resumed: dict[str, Call] = {}
        if last := answers.last():
            moved_on = said.filter(role=Message.Role.USER, seq__gt=last.seq).exists()
            self.parked = last.provider.get("connection", "") if last.run_id == run.pk else ""
            self._read_answers(last, abandoned=moved_on)

    def _read_answers(self, last: Message, *, abandoned: bool) -> None:
        asked = [part for part in last.content if isinstance(part, Call)]
        if not any("interrupt" in each.provider for each in asked):
            return
        for call in last.calls.order_by("position"):
            each = asked[call.position]
            if "interrupt" in each.provider:
                self.resume.append(calls.resume_entry(each, call, abandoned=abandoned))
            if each.provider.get("kind") in ("approval", "held") and not each.provider.get("made"):
                self.resumed[each.id] = replace(each, arguments=values.dumps(call.arguments))
        # An approval that may have arrived is sent again only by a person's retry.
        if not abandoned and self.ctx.run.steps.filter(status=Step.Status.ABANDONED, seq__gt=last.seq).exists():
            raise self._failure("remote_broken", "The worker was lost while the remote agent acted on the answers.")

    def _failure(self, code: str, detail: str) -> Failure:
        return Failure(code, self.words[code], detail[:2000])

    def _connect(self, request: Request) -> Connection:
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
            resume=self.resume or None,
            **self.inputs,
        )
        return Connection(self.start(given), Carried(self.state, known, dict(self.resumed)))

    async def complete(self, request: Request, listener: Listener) -> Reply:
        """The step ends early when the remote has run its own calls, so that they are stored before it goes on."""
        connection = unpark(self.parked) or self._connect(request)
        segment, parked = Segment(connection.carried, listener), ""
        try:
            while not parked and (event := await connection.next()):
                segment.take(event)
                if isinstance(event, core.CustomEvent):
                    with suppress(Refused):
                        self.ctx.emit(event.name, event.value)
                elif isinstance(event, core.ToolCallResultEvent) and segment.settled:
                    parked = connection.park()
        except Violation as error:
            raise self._failure("remote_protocol", str(error)) from None
        except Broken as error:
            raise self._failure("remote_broken", str(error)) from None
        finally:
            if not parked:
                connection.close()
        if not parked:
            self._check_end(segment.end)
        reply = segment.reply({tool.name for tool in request.tools})
        if not parked and segment.settled:
            # Results are followed by another step, which must not ask the remote again.
            parked = Connection(_nothing_more(), connection.carried).park()
        reply.provider = self._keep_state(connection.carried.state) | ({"connection": parked} if parked else {})
        return reply

    def _check_end(self, end: core.RunFinishedEvent | core.RunErrorEvent | None) -> None:
        if isinstance(end, core.RunErrorEvent):
            raise self._failure("remote_error", f"{end.code or 'RUN_ERROR'}: {end.message}")
        if end and isinstance(end.outcome, core.RunFinishedCancelledOutcome):
            raise self._failure("remote_cancelled", "Its run ended with the outcome cancelled.")

    def _keep_state(self, state: Any) -> dict[str, Any]:
        """The shared fields go into ours, which the engine validates. All of it is kept for the remote's next run."""
        if values.same(state, self.state):
            return {}
        state = values.clean_json(state)
        if self.shared and isinstance(state, dict):
            self.ctx.state = self.ctx.state.model_copy(update={key: state[key] for key in self.shared if key in state})
        return {"state": state}


async def _nothing_more() -> AsyncIterator[core.BaseEvent]:
    yield core.RunStartedEvent(thread_id="", run_id="")
    yield core.RunFinishedEvent(thread_id="", run_id="")
