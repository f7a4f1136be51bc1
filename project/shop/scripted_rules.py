"""The few instructions that the scripted model follows, so that a draft in the admin changes its answers."""

import json
import re

from django.utils.translation import gettext as _

from agentenkit.llm.types import Request

QUOTED = r"[\"“]([^\"”]+)[\"”]"
ALWAYS = re.compile(rf"end (?:each|every) answer with:? {QUOTED}", re.IGNORECASE)
ABOUT = re.compile(rf"when asked about ([\w ]+?)s?,? say:? {QUOTED}", re.IGNORECASE)
NO_REFUNDS = re.compile(r"\b(?:never|do not) refund", re.IGNORECASE)


def followed(instructions: str, asked: str, answer: str) -> str:
    topical = [sentence for topic, sentence in ABOUT.findall(instructions) if topic.lower() in asked.lower()]
    return "\n\n".join([answer, *topical, *ALWAYS.findall(instructions)])


def is_for_judge(request: Request) -> bool:
    return "`statement`" in request.instructions and not request.tools


def judge(task: str) -> str:
    """The verdict on a case's sentence. It passes if the answer has each phrase that the sentence quotes."""
    given = json.loads(task)
    phrases = re.findall(QUOTED, given["statement"])
    missing = [phrase for phrase in phrases if phrase.lower() not in given["answer"].lower()]
    if not phrases:
        reason = _("I am a scripted model, and can only look for phrases that the sentence puts in quotes.")
    else:
        reason = (_("The answer lacks “%s”.") if missing else _("The answer has “%s”.")) % (missing or phrases)[0]
    return json.dumps({"reason": reason, "passed": bool(phrases) and not missing})
