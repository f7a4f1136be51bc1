"""The last steps of a run: validating structured output, and generating the thread's title."""

import json
import logging
import re
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from itertools import islice

from django.utils.translation import gettext as _
from pydantic import BaseModel, ValidationError

from agentenkit.conf import describe
from agentenkit.engine.exceptions import Failure
from agentenkit.engine.execution import Execution
from agentenkit.engine.guards import Guards
from agentenkit.engine.model_calls import ModelCall, call_model
from agentenkit.engine.model_selection import models_for
from agentenkit.errors import Refused
from agentenkit.llm.types import Reply, Request, Turn
from agentenkit.models import Message, Step
from agentenkit.parts import Text, text_of
from agentenkit.transitions import threads
from agentenkit.transitions.change import Change
from agentenkit.utils import values

logger = logging.getLogger(__name__)

MAX_CORRECTIONS = 2
FENCED = re.compile(r"\s*```(?:json)?(.*)```\s*", re.DOTALL)
TITLE = "Write a title of at most six words for this message, in its language. Answer with the title alone."
TITLE_INPUT_CHARS = 2000


def strip_code_fence(text: str) -> str:
    """Models without a JSON mode often wrap JSON in a Markdown code fence."""
    return (match[1] if (match := FENCED.fullmatch(text)) else text).strip()


def validation_error(output_model: type[BaseModel] | None, answer: Message | None) -> str:
    if not output_model:
        return ""
    if answer and answer.ending == Message.Ending.TRUNCATED:
        return _("it was cut off, so it must be shorter")
    try:
        output_model.model_validate_json(strip_code_fence(answer.text if answer else ""))
    except ValidationError as error:
        return describe(error)[:2000]
    return ""


def find_valid_json(output_model: type[BaseModel] | None, text: str) -> str:
    """Find valid JSON inside other text. Try only the first few brackets, since each try may scan the whole text."""
    if output_model:
        for bracket in islice(re.finditer(r"[{\[]", text), 5):
            with suppress(ValueError, RecursionError):
                _value, end = json.JSONDecoder().raw_decode(text, bracket.start())
                output_model.model_validate_json(text[bracket.start() : end])
                return text[bracket.start() : end]
    return ""


def request_correction(execution: Execution, turn: list[Message], problem: str) -> None:
    run = execution.run
    if sum(each.role == Message.Role.SYSTEM and each.run_id == run.pk for each in turn) >= MAX_CORRECTIONS:
        raise Failure("invalid_output", _("The model did not give an answer in the form that is needed."), problem)
    text = _("That answer is not valid: %s. Answer again, with the JSON alone.") % problem
    execution.history.add(execution.commit(partial(threads.append_note, run=run, text=text)))


def wants_title(execution: Execution) -> bool:
    """True in a thread's first turn, unless someone has renamed the thread."""
    if not execution.agent.model_titles or execution.run.root_id or execution.run.trial or execution.history.summary:
        return False
    asked = [message for message in execution.history.messages if message.role == Message.Role.USER]
    return len(asked) == 1 and bool(asked[0].text) and execution.lease.thread.title == threads.title_from(asked[0].text)


def write_title(execution: Execution) -> None:
    """Errors are only logged, since a missing title should not fail the run."""
    asked = next(message for message in execution.history.messages if message.role == Message.Role.USER)
    model_call, title = None, ""
    try:
        with execution.around_step():
            guards = Guards(execution, "title")
            turns = guards.get_history([Turn("user", [Text(asked.text)])])
            request = guards.before_model(Request(models_for(execution)[0], "", turns))
            # Truncate after the guards run, since a guard may not recognise half of a secret.
            if text := "\n\n".join(text_of(turn.parts) for turn in request.turns)[:TITLE_INPUT_CHARS].strip():
                request = replace(request, instructions=TITLE, turns=[Turn("user", [Text(text)])])
                model_call = call_model(execution, Step.Kind.TITLE, request, [])
                title = _guarded_title(model_call.reply, guards)
    except Exception as error:
        unforeseen = not isinstance(error, Failure | Refused)
        logger.warning("The thread keeps its first title: %s", error, exc_info=unforeseen)
    if model_call:
        execution.commit(partial(_store_title, model_call, title, execution.lease.thread.title))


def _guarded_title(reply: Reply, guards: Guards) -> str:
    """Return the title after the guards ran, without any text that they added around it, such as a disclaimer."""
    title = text_of(reply.parts).strip()
    if reply.truncated or not title:
        return ""
    guarded = values.clean_text(text_of(guards.after_model(reply).parts))
    if title not in guarded:
        lines = [line[:200] for line in guarded.splitlines() if line.strip()]
        title = "".join(get_close_matches(title[:200], lines, n=1, cutoff=0))
    return threads.title_from(title.strip("\"'“”#* "))


def _store_title(model_call: ModelCall, title: str, replaces: str, change: Change) -> None:
    model_call.end(change)
    if title and change.thread.title == replaces:
        threads.update(change, title=title)
