"""The page that compares two evaluations."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.utils.formats import number_format
from django.utils.translation import gettext as _

from agentenkit.admin import formatting
from agentenkit.contrib.evals import alignment, statistics
from agentenkit.contrib.evals.admin.results import candidate_name, changes_of, prompt_of, shown_rows
from agentenkit.contrib.evals.models import Evaluation, Result
from agentenkit.contrib.evals.pairing import Change, Pair, mean, pairs_of
from agentenkit.contrib.evals.versions import releases
from agentenkit.contrib.evals.versions.access import PUBLISH

if TYPE_CHECKING:
    from agentenkit.contrib.evals.admin.evaluations import EvaluationAdmin

CASES_A_PAGE = 25


def compare_page(admin: "EvaluationAdmin", request: HttpRequest, *both: Evaluation) -> HttpResponse:
    sides = [
        {
            "title": title % candidate_name(evaluation),
            "url": admin.url("evals_evaluation_change", evaluation.pk),
            "counts": evaluation.counts(),
            "cost": admin.cost(evaluation),
            "changes": changes_of(evaluation),
        }
        for title, evaluation in zip([_("Baseline: %s"), _("Candidate: %s")], both, strict=True)
    ]
    context: dict[str, Any] = {"sides": sides, "swapped": admin.compare_url(both[1].pk, both[0].pk)}
    if request.user.has_perm(PUBLISH) and (version := releases.tried_in(both[1])):
        context |= {"version": version, "version_url": admin.url("evals_version_show", version.pk)}
    # No verdict before the end: whoever watches one that moves, and stops when it suits them, is wrong more often.
    if ended := all(evaluation.ended_at for evaluation in both):
        pairs = pairs_of(*both)
        page = Paginator(pairs, CASES_A_PAGE).get_page(request.GET.get("p"))
        context |= _summary(pairs) | {"page": page, "pairs": list(_shown_pairs(admin, request, list(page)))}
    return admin.render_live(request, "evals/compare", _("Compare"), ended=ended, **context)


def _summary(pairs: list[Pair]) -> dict[str, Any]:
    """Every figure is over the same cases: those that both sides ran in the same form."""
    paired = [pair for pair in pairs if pair.is_comparable]
    tried = paired + [pair for pair in pairs if pair.change == Change.NOT_RUN]
    found = statistics.compare([(pair.sides[0].outcomes, pair.sides[1].outcomes) for pair in tried])
    counts = Counter(pair.change for pair in pairs)
    figures: list[tuple[str, str, Callable[[float], str], str]] = [
        (_("Cost of a run"), "cost_micros", formatting.money, formatting.cost(None)),
        (_("Time of a run"), "seconds", formatting.seconds, "—"),
        (_("Steps of a run"), "steps", _decimal, "—"),
    ]
    rows = [(_("Pass rate"), [_percent(found.baseline), _percent(found.candidate)])]
    for label, figure, show, unknown in figures if paired else ():
        means = [mean((pair.sides[place] for pair in paired), figure) for place in (0, 1)]
        rows.append((label, [unknown if value is None else show(value) for value in means]))
    return {
        "comparison": found,
        "points": {name: _points(getattr(found, name) or 0) for name in ("difference", "low", "high")},
        "too_few": found.improved + found.worsened < statistics.FEWEST_CASES and statistics.FEWEST_CASES,
        "figures": rows,
        "groups": [(formatting.badge(change, change.label), counts[change]) for change in Change if counts[change]],
        "left_out": len(pairs) - len(paired),
    }


def _shown_pairs(admin: "EvaluationAdmin", request: HttpRequest, pairs: list[Pair]) -> Iterator[dict[str, Any]]:
    examples = [pair.examples() for pair in pairs]
    results = Result.objects.select_related("case").in_bulk([pk for each in examples for pk in each if pk])
    lines = alignment.lines_of([result.run_id for result in results.values() if result.run_id])
    for pair, ids in zip(pairs, examples, strict=True):
        both = [results.get(pk) for pk in ids]
        if not (case := next((result.case for result in reversed(both) if result), None)):
            continue
        transcripts = [lines.get(result.run_id, []) if result and result.run_id else [] for result in both]
        yield {
            "pair": pair,
            "badge": formatting.badge(pair.change, pair.change.label),
            "open": pair.change in (Change.WORSE, Change.BETTER),
            "case_url": admin.case_url(request, case),
            "prompt": prompt_of(case),
            "rows": shown_rows(alignment.align(*transcripts)),
            "transcribed": lines.keys(),
            "results": [result and admin.shown(result) for result in both],
        }


def _decimal(value: float) -> str:
    return number_format(round(value, 1), 1)


def _percent(share: float | None) -> str:
    return "—" if share is None else f"{_decimal(share * 100)}%"


def _points(difference: float) -> str:
    return ("+" if difference > 0 else "\N{MINUS SIGN}" if difference < 0 else "") + _decimal(abs(difference) * 100)
