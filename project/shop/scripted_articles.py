"""The scripted model's answers from the help articles. It quotes the best passage and cites it."""

import re

from django.utils.translation import gettext as _

from agentenkit.llm.types import Result

TOOL = "search_help"
TOPICS = r"how (long|much)|return|warrant|guarantee|wash|clean|descale|damaged|broken|abroad|voucher|policy"
# As the model reads a source: its number and title on a line, then its passage.
SOURCE = re.compile(r"^\[(\d+)\] .*\n(.+)", re.MULTILINE)


def follow_up(result: Result) -> str:
    best = SOURCE.search(result.text)
    return f"{best[2]} [{best[1]}]" if best else _("Our help articles say nothing about that.")
