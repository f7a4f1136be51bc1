"""The scripted model's answers from the help articles. It quotes the best passages and cites them."""

import re

from django.utils.translation import gettext as _

from agentenkit.llm.types import Result

TOOL = "search_help"
TOPICS = r"how (long|much)|return|warrant|guarantee|wash|clean|descale|damaged|broken|abroad|voucher|policy"
# As the model reads a source: its number and title on a line, then its passage.
SOURCE = re.compile(r"^\[(\d+)\] .*\n(.+)", re.MULTILINE)
MOST_QUOTED = 2


def follow_up(result: Result) -> str:
    quotes = [f"{passage} [{number}]" for number, passage in SOURCE.findall(result.text)[:MOST_QUOTED]]
    return "\n\n".join(quotes) or _("Our help articles say nothing about that.")
