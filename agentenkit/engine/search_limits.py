"""How often a provider may search in one call, and what a budget must reserve for that."""

from contextlib import suppress
from dataclasses import replace

from agentenkit import llm
from agentenkit.errors import Refused
from agentenkit.llm.types import Request
from agentenkit.transitions import budgets

# Reserved for the results of one search. Anthropic's have about half as many.
RESULT_TOKENS = 20_000


def most_used(request: Request, size: int, cap: int) -> tuple[int, int | None]:
    """In tokens and in micros. After each search the model reads everything again, and that is charged again."""
    size += sum(size + cap + done * RESULT_TOKENS for done in range(1, request.max_searches + 1))
    return size + cap, llm.most_micros(request, size, cap)


def affordable_searches(request: Request, limits: list[budgets.Limit], size: int, cap: int) -> int:
    """Fewer than were asked for if a budget has no room for them all, but at least one."""
    searches = request.max_searches
    while searches > 1:
        with suppress(Refused):
            budgets.check(limits, *most_used(replace(request, max_searches=searches), size, cap))
            break
        searches //= 2
    return searches
