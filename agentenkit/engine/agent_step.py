"""An agent's step: ask the model, and commit its message together with the calls that it makes."""

import uuid
from dataclasses import replace
from functools import partial

from django.utils import timezone
from django.utils.translation import gettext as _

from agentenkit import llm
from agentenkit.conf import ModelConfig
from agentenkit.context.browser_tools import page_context
from agentenkit.context.toolbox import toolbox
from agentenkit.db import retry_on_db_error
from agentenkit.definitions.tool_results import DEFAULT_WAIT
from agentenkit.definitions.tools import Tool
from agentenkit.engine import compaction, fault_points, final_answer
from agentenkit.engine.exceptions import EmptyReply
from agentenkit.engine.execution import Execution
from agentenkit.engine.guards import Guards
from agentenkit.engine.history import is_empty, marked_text
from agentenkit.engine.model_calls import ModelCall
from agentenkit.engine.tool_planning import plan_call
from agentenkit.llm.types import Reply, Request, ToolSpec, Turn
from agentenkit.models import Message, Pause, Run, Step, ToolCall
from agentenkit.parts import Call, Part, Text, streamed_reasoning_of, text_of
from agentenkit.transitions import calls, endings
from agentenkit.transitions.change import Change
from agentenkit.utils import values

Status = ToolCall.Status
MAX_CALLS = 128


def answer(execution: Execution, *, may_complete: bool, may_be_empty: bool) -> dict[str, Tool]:
    """Gives the tools that the model was offered. With `may_complete`, a final answer ends the run in its commit."""
    agent = execution.agents[-1]
    with execution.around_step():
        tools = toolbox(agent, execution.ctx)
        guards = Guards(execution, "answer")
        shown = guards.allow_streaming and (agent.stream is None or agent.stream)
        request_for = partial(_request, execution, guards, tools)
        answered = compaction.call_with_room(execution, Step.Kind.ANSWER, request_for, shown=shown)
        try:
            reply = retry_on_db_error(partial(guards.after_model, answered.reply))
            # Before the guards too, since a disclaimer alone is no answer.
            if (is_empty(answered.reply.parts) or is_empty(reply.parts)) and (reply.truncated or not may_be_empty):
                raise EmptyReply(truncated=reply.truncated)
            message = _message(_as_output(execution, reply, answered.reply))
            asked = [part for part in message.content if isinstance(part, Call)]
            planned = [
                retry_on_db_error(partial(plan_call, execution, tools, part, at))
                for at, part in enumerate(asked[:MAX_CALLS])
            ]
            if len(asked) > MAX_CALLS:
                planned.append(_refuse_excess(execution, asked[MAX_CALLS], reply))
            execution.ctx.state_changes()
        except Exception as error:
            # What the call used is owed, whatever a guard thinks of the reply.
            execution.commit(partial(answered.end, status=Step.Status.FAILED, error=values.clean_text(repr(error))))
            raise
    execution.commit_step(partial(_commit, execution, answered, message, planned, may_complete))
    execution.history.add(message, planned)
    fault_points.point("answer_committed", execution.run)
    return tools


def _request(execution: Execution, guards: Guards, tools: dict[str, Tool], model: ModelConfig) -> Request:
    agent, ctx = execution.agents[-1], execution.ctx
    turns = guards.get_history(execution.history.turns())
    if context := page_context(agent, ctx):
        # As late as it can be, since a provider's cache holds only up to the first thing that changed.
        at = max((at for at, turn in enumerate(turns) if turn.role == "user"), default=0)
        turns.insert(at, Turn("user", [Text(context)]))
    if _retries_empty_reply(execution):
        # The same request would most likely get the same reply.
        turns.append(Turn("user", [Text("[The last reply was empty. Answer now.]")]))
    elif turns and turns[-1].role == "assistant":
        # A provider would take the last answer for one to continue.
        turns.append(Turn("user", [Text(f"[It is your turn now, as the agent {agent.name}.]")]))
    offered = [tool for tool in tools.values() if not execution.is_paused(Pause.Kind.TOOL, tool.name)]
    request = Request(
        model,
        str(agent.get_instructions(ctx)),
        turns,
        [ToolSpec(tool.name, tool.description, tool.schema) for tool in offered],
        dict(execution.run.provider_options),
        agent.output_model.model_json_schema() if agent.output_model else None,
    )
    return guards.before_model(request)


def _retries_empty_reply(execution: Execution) -> bool:
    run, messages = execution.run, execution.history.messages
    if run.root_id or not messages or messages[-1].run_id == run.pk:
        return False
    return Run.objects.filter(thread=run.thread_id, turn_seq=run.turn_seq, error_code=EmptyReply.CODE).exists()


def _as_output(execution: Execution, reply: Reply, unguarded: Reply) -> Reply:
    """Drops what a parent's guard wrote around a subagent's JSON, such as a disclaimer."""
    text = text_of(reply.parts)
    if not execution.above or text == text_of(unguarded.parts):
        return reply
    if output := final_answer.output_within(execution.agents[-1].output_model, text):
        return replace(reply, parts=[*(part for part in reply.parts if not isinstance(part, Text)), Text(output)])
    return reply


def _message(reply: Reply) -> Message:
    parts: list[Part] = []
    ids: set[str] = set()
    for part in reply.parts:
        if not isinstance(part, Call):
            parts.append(replace(part, text=values.clean_text(part.text)))
        # One call past the limit is kept, to carry the refusal.
        elif len(ids) <= MAX_CALLS:
            # Providers refuse two results under one id, although some send two calls so.
            own = part.id if part.id and part.id not in ids else f"call_{uuid.uuid4().hex[:24]}"
            parts.append(replace(part, id=own))
            ids.add(own)
    ending = Message.Ending.TRUNCATED if reply.truncated else Message.Ending.WHOLE
    return Message.of(parts, role=Message.Role.ASSISTANT, ending=ending, provider=reply.provider)


def _refuse_excess(execution: Execution, first: Call, reply: Reply) -> ToolCall:
    counts = {"made": sum(isinstance(part, Call) for part in reply.parts), "limit": MAX_CALLS}
    error = _(
        "This reply has %(made)s calls, and only the first %(limit)s were taken. "
        "This call and those after it were not run. Make them again if they are needed."
    )
    return ToolCall(
        thread=execution.lease.thread,
        run=execution.run,
        position=MAX_CALLS,
        agent=execution.agents[-1].name,
        name=first.name[:100],
        patience=DEFAULT_WAIT,
        status=Status.FAILED,
        result={"error": error % counts},
        ended_at=timezone.now(),
    )


def _commit(
    execution: Execution,
    answered: ModelCall,
    message: Message,
    planned: list[ToolCall],
    may_complete: bool,
    change: Change,
) -> None:
    stream, spent = answered.stream, answered.spent
    shown = streamed_reasoning_of(message.content), text_of(message.content)
    answered.end(change, message=message, rewritten=stream.shown and shown != (stream.reasoning, stream.text))
    if not execution.run.root_id:
        limit = llm.context_tokens(answered.model) or 0
        change.update(change.thread, context_tokens=spent.input_tokens + spent.output_tokens, context_limit=limit)
    for call in planned:
        call.message = message
        if execution.run.stop_requested and call.open:
            call.status, call.reason, call.attempt, call.started_at = Status.READY, "", 0, None
        calls.propose(change, call)
    change.unhurried = bool(planned) and not stream.text
    if may_complete and not planned:
        endings.complete(change, execution.run, marked_text(message))
