"""An agent's step: ask the model, and commit its message together with the calls that it makes."""

import uuid
from dataclasses import replace
from functools import partial

from agentenkit import llm
from agentenkit.conf import ModelConfig
from agentenkit.context.available_tools import available_tools
from agentenkit.db import retry_on_db_error
from agentenkit.definitions.tools import Tool
from agentenkit.engine import compaction, fault_points, final_answer, reply_spelling
from agentenkit.engine.citations import checked_sources, with_cited
from agentenkit.engine.exceptions import EmptyReply, Failure
from agentenkit.engine.execution import Execution
from agentenkit.engine.guards import Guards
from agentenkit.engine.history import is_empty, marked_text, size_of
from agentenkit.engine.model_calls import ModelCall, context_to_store
from agentenkit.engine.notes import Notes
from agentenkit.engine.overrides import instructions_of
from agentenkit.engine.tool_planning import MAX_CALLS, plan_calls
from agentenkit.llm.types import PAUSED, Reply, Request, ToolSpec, Turn
from agentenkit.models import Message, Pause, Run, Step, ToolCall
from agentenkit.parts import Call, Part, Source, Text, streamed_reasoning_of, text_of
from agentenkit.transitions import calls, endings, sources, steps
from agentenkit.transitions.change import Change
from agentenkit.utils import values

# In a reply's `provider`: the arguments of a `Failure` that came after its text, and that must not be retried.
FAILURE = "run_failure"
# How often one answer may go on after the provider has paused it.
MAX_PAUSES = 5


def answer(execution: Execution, *, can_complete_run: bool, allow_empty: bool) -> dict[str, Tool]:
    """Return the tools offered to the model. With `can_complete_run`, a final answer also completes the run."""
    agent = execution.agents[-1]
    with execution.around_step():
        tools = available_tools(agent, execution.ctx)
        guards = Guards(execution, "answer")
        shown = guards.allow_streaming and (agent.stream is None or agent.stream)
        request_for = partial(_request, execution, guards, tools)
        model_call = compaction.call_with_compaction(execution, Step.Kind.ANSWER, request_for, shown=shown)
        try:
            model_call.reply = retry_on_db_error(reply_spelling.corrected, execution, tools, model_call.reply)
            model_call.reply = _with_bounded_pauses(execution, model_call.reply)
            thread, is_json = execution.lease.thread, bool(agent.output_model)
            text = text_of(model_call.reply.parts)
            find_cited = partial(sources.cited, thread, execution.run.parent_call_id, text, is_json=is_json)
            cited = retry_on_db_error(find_cited)
            model_call.reply = with_cited(model_call.reply, cited, thread.source_count)
            reply = retry_on_db_error(guards.after_model, model_call.reply)
            allow_empty |= PAUSED in reply.provider
            # Check the unguarded reply too, or a disclaimer that a guard added would count as an answer.
            if (is_empty(model_call.reply.parts) or is_empty(reply.parts)) and (reply.truncated or not allow_empty):
                raise EmptyReply(truncated=reply.truncated)
            reply = _extract_output(execution, reply, model_call.reply)
            message = _message(reply, checked_sources(reply, model_call.reply, cited, is_json=is_json))
            planned = plan_calls(execution, tools, message, reply)
            execution.ctx.state_changes()  # Raises if a hook made the state invalid.
        except Exception as error:
            # The provider bills the call even if a guard rejects the reply, so record its usage.
            model_call.fail(execution, values.clean_text(repr(error)))
            raise
    if arguments := model_call.reply.provider.get(FAILURE):
        failure = Failure(*arguments)
        execution.commit_step(partial(_commit_failed, execution, model_call, message, planned, failure))
        raise failure
    execution.commit_step(partial(_commit, execution, model_call, message, planned, can_complete_run))
    execution.history.add(message, planned)
    fault_points.point("answer_committed", execution.run)
    return tools


def _request(execution: Execution, guards: Guards, tools: dict[str, Tool], model: ModelConfig) -> Request:
    agent, ctx = execution.agents[-1], execution.ctx
    # After an empty reply, the same request would most likely get the same reply.
    notes = Notes(
        execution, guards, "[The last reply was empty. Answer now.]" if _retries_empty_reply(execution) else ""
    )
    turns, execution.sent_context = notes.turns(), notes.stored
    offered = [tool for tool in tools.values() if not execution.is_paused(Pause.Kind.TOOL, tool.name)]
    request = Request(
        model,
        instructions_of(agent, ctx),
        turns,
        [ToolSpec(tool.name, tool.description, tool.schema) for tool in offered],
        dict(execution.run.provider_options),
        agent.output_model.model_json_schema() if agent.output_model else None,
        notes.now["date"],
    )
    request = guards.before_model(request)
    if request.date == notes.now["date"]:
        request.first_date = notes.first_date
    return request


def _retries_empty_reply(execution: Execution) -> bool:
    run, messages = execution.run, execution.history.messages
    if run.root_id or not messages or messages[-1].run_id == run.pk:
        return False
    return Run.objects.filter(thread=run.thread_id, turn_seq=run.turn_seq, error_code=EmptyReply.CODE).exists()


def _with_bounded_pauses(execution: Execution, reply: Reply) -> Reply:
    """An answer that the provider has paused too often ends where it is."""
    if PAUSED in reply.provider:
        earlier = execution.history.messages[-MAX_PAUSES:]
        if sum(PAUSED in message.provider for message in earlier) == MAX_PAUSES:
            return replace(reply, truncated=True, provider={k: v for k, v in reply.provider.items() if k != PAUSED})
    return reply


def _extract_output(execution: Execution, reply: Reply, unguarded: Reply) -> Reply:
    """Remove any text that a parent's guard added around a subagent's JSON, such as a disclaimer."""
    text = text_of(reply.parts)
    if not execution.ancestors or text == text_of(unguarded.parts):
        return reply
    if output := final_answer.find_valid_json(execution.agents[-1].output_model, text):
        return replace(reply, parts=[*(part for part in reply.parts if not isinstance(part, Text)), Text(output)])
    return reply


def _message(reply: Reply, cited: list[Source]) -> Message:
    parts: list[Part] = []
    ids: set[str] = set()
    for part in reply.parts:
        if not isinstance(part, Call):
            parts.append(replace(part, text=values.clean_text(part.text)))
        # Keep one call over the limit. Its result tells the model that the rest were dropped.
        elif len(ids) <= MAX_CALLS:
            # Some providers repeat a call id, but then reject two results with the same id.
            call_id = part.id if part.id and part.id not in ids else f"call_{uuid.uuid4().hex[:24]}"
            parts.append(replace(part, id=call_id))
            ids.add(call_id)
    ending = Message.Ending.TRUNCATED if reply.truncated else Message.Ending.WHOLE
    return Message.of([*parts, *cited], role=Message.Role.ASSISTANT, ending=ending, provider=reply.provider)


def _context_tokens(model_call: ModelCall) -> int:
    """Call it before the step ends, while that still has its estimate of the input."""
    reply, reported = model_call.reply, model_call.usage.input_tokens + model_call.usage.output_tokens
    if not (reply.usage and reply.usage.web_searches):
        return reported
    # The provider has counted the conversation again for each search.
    return min(reported, model_call.step.input_tokens + steps.tokens_in(size_of([Turn("assistant", [*reply.parts])])))


def _commit(
    execution: Execution,
    model_call: ModelCall,
    message: Message,
    planned: list[ToolCall],
    completes: bool,
    change: Change,
) -> None:
    run, stream = model_call.step.run, model_call.stream
    if execution.lease.stale and change.thread.source_count:
        sources.drop_redacted(run, message)
    shown = streamed_reasoning_of(message.content), text_of(message.content)
    tokens, message.context = _context_tokens(model_call), context_to_store(execution)
    model_call.end(change, message=message, rewritten=stream.shown and shown != (stream.reasoning, stream.text))
    if not run.root_id:
        limit = llm.context_tokens(model_call.model) or 0
        change.update(change.thread, context_tokens=tokens, context_limit=limit)
    for call in planned:
        call.message = message
        if run.stop_requested and call.open:
            call.status, call.reason, call.attempt, call.started_at = ToolCall.Status.READY, "", 0, None
        calls.create(change, call)
    change.delay_notice = bool(planned) and not stream.text
    if completes and not planned and PAUSED not in message.provider:
        endings.complete(change, run, marked_text(message))


def _commit_failed(
    execution: Execution,
    model_call: ModelCall,
    message: Message,
    planned: list[ToolCall],
    failure: Failure,
    change: Change,
) -> None:
    """In one commit, or the next worker after a crash would take the message for a finished answer."""
    message.ending, message.provider = Message.Ending.STOPPED, {}
    _commit(execution, model_call, message, planned, False, change)
    endings.fail(change, model_call.step.run, failure.code, failure.message, failure.detail)
