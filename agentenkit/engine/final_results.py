"""A tool's final result becomes the run's answer. It is stored as the agent's message, as if the model wrote it."""

import logging
from functools import partial

from agentenkit.db import retry_on_db_error
from agentenkit.engine import final_answer
from agentenkit.engine.execution import Execution
from agentenkit.engine.guards import Guards
from agentenkit.llm.types import Reply
from agentenkit.models import Message, ToolCall
from agentenkit.models.tool_call import final_answer_id
from agentenkit.parts import Text, text_of
from agentenkit.transitions import calls, threads
from agentenkit.transitions.change import Change
from agentenkit.utils import values

logger = logging.getLogger(__name__)


def is_answered(execution: Execution, turn: list[Message]) -> bool:
    if len(turn) < 2 or not any(call.final for call in execution.history.calls[turn[-2].pk]):
        return False
    answer = turn[-1]
    is_final = answer.pk == final_answer_id(turn[-2].pk) and not answer.redacted
    return is_final and not final_answer.validation_error(execution.agent.output_model, answer)


def answer(execution: Execution, finished: list[ToolCall]) -> bool:
    """Return False if no result is final, or if none fits the `output_model`. The model then goes on as usual."""
    final = [call for call in finished if call.final]
    if not final:
        return False
    output_model = execution.agent.output_model
    if output_model:
        texts = [_text(call.result) for call in final]
    else:
        texts = ["\n\n".join(filter(None, (_text(_for_people(call)) for call in final)))]
    for text in texts:
        message = _message(execution, text, final[0])
        if not (problem := final_answer.validation_error(output_model, message)):
            if execution.commit_step(partial(_store, execution, message, final)):
                execution.history.add(message)
            return True
        logger.warning("A final result does not fit the output_model, so the model is asked: %s", problem)
    return False


def _for_people(call: ToolCall) -> object:
    return call.result if call.display is None else call.display


def _text(value: object) -> str:
    return "" if value is None else value if isinstance(value, str) else values.dumps(value)


def _message(execution: Execution, text: str, call: ToolCall) -> Message:
    """Guards see it like any other answer."""
    with execution.around_step():
        reply = retry_on_db_error(Guards(execution, "answer").after_model, Reply([Text(text)]))
    text = values.clean_text(text_of(reply.parts))
    return Message.of(
        [Text(text)] if text else [],
        id=final_answer_id(call.message_id),
        role=Message.Role.ASSISTANT,
        agent=call.agent,
        run=execution.run,
        parent_call_id=execution.run.parent_call_id,
    )


def _store(execution: Execution, message: Message, final: list[ToolCall], change: Change) -> bool:
    # A moderator may just have removed the result. The engine then reads the calls again.
    if execution.lease.stale:
        return False
    threads.append(change, message)
    if message.parent_call_id and (files := [file for call in final for file in call.files]):
        # They are part of the subagent's answer, which the parent's model reads.
        calls.update(change, ToolCall.objects.get(pk=message.parent_call_id), files=files)
    return True
