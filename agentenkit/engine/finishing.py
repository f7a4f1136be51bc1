"""What stands between a final answer and the end of a run: its validation, and the thread's title."""

import logging
import re
from functools import partial

from django.utils.translation import gettext as _
from pydantic import BaseModel, ValidationError

from agentenkit.conf import describe
from agentenkit.engine.choosing import models_for
from agentenkit.engine.claim import Claim
from agentenkit.engine.failures import Failure
from agentenkit.engine.model_calls import Answered, call_model
from agentenkit.errors import Refused
from agentenkit.llm.types import Request, Turn
from agentenkit.models import Message, Step
from agentenkit.parts import Text, text_of
from agentenkit.transitions import threads
from agentenkit.transitions.change import Change

logger = logging.getLogger(__name__)

CORRECTIONS = 2
FENCED = re.compile(r"\s*```(?:json)?(.*)```\s*", re.DOTALL)
TITLE = "Write a title of at most six words for this message, in its language. Answer with the title alone."


def json_in(text: str) -> str:
    """Models without a JSON mode like to fence it."""
    return (match[1] if (match := FENCED.fullmatch(text)) else text).strip()


def problem_with(output_model: type[BaseModel] | None, text: str) -> str:
    if output_model:
        try:
            output_model.model_validate_json(json_in(text))
        except ValidationError as error:
            return describe(error)[:2000]
    return ""


def ask_again(claim: Claim, turn: list[Message], problem: str) -> None:
    run = claim.run
    if sum(each.role == Message.Role.SYSTEM and each.run_id == run.pk for each in turn) >= CORRECTIONS:
        raise Failure("invalid_output", _("The model did not give an answer in the form that is needed."), problem)
    text = _("That answer is not valid: %s. Answer again, with the JSON alone.") % problem
    note = Message.of([Text(text)], role=Message.Role.SYSTEM, run=run, parent_call_id=run.parent_call_id)
    claim.history.add(claim.commit(partial(threads.append, message=note)))


def wants_title(claim: Claim) -> bool:
    """In a thread's first turn, unless someone has renamed it."""
    if not claim.agent.model_titles or claim.run.root_id or claim.history.summary:
        return False
    asked = [message for message in claim.history.messages if message.role == Message.Role.USER]
    return len(asked) == 1 and bool(asked[0].text) and claim.lease.thread.title == threads.title_from(asked[0].text)


def write_title(claim: Claim) -> None:
    """A thread without a better title is no reason to fail its run."""
    asked = next(message for message in claim.history.messages if message.role == Message.Role.USER)
    try:
        with claim.around_step():
            request = Request(models_for(claim)[0], TITLE, claim.filtered([Turn("user", [Text(asked.text[:2000])])]))
        answered = call_model(claim, Step.Kind.TITLE, request, [])
    except (Failure, Refused) as error:
        logger.warning("The thread keeps its first title: %s", error)
    else:
        claim.commit(partial(_store_title, answered, claim.lease.thread.title))


def _store_title(answered: Answered, replaces: str, change: Change) -> None:
    answered.end(change)
    title = threads.title_from(text_of(answered.reply.parts).strip().strip("\"'“”#* "))
    if title and change.thread.title == replaces:
        threads.update(change, title=title)
