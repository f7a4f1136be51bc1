"""Makes one ranking of the one by keywords and the one by meaning."""

from collections import defaultdict
from collections.abc import Iterator

from agentenkit.contrib.knowledge.search.scope import Match

# Below this score, the best match lacks much of the query, and keywords count less.
GOOD_KEYWORD_SCORE = 0.7


def fuse(by_keywords: list[Match], by_meaning: list[Match], depth: int) -> list[Match]:
    """A row's score is the mean of its two scores, each scaled to between 0 and 1.

    Unlike a fusion of ranks, this keeps the lead of a match that is far ahead, such as the only one with a part number.
    """
    if not (by_keywords and by_meaning):
        return list(_scaled(by_keywords or by_meaning, depth))
    weight = min(by_keywords[0].score / GOOD_KEYWORD_SCORE, 1)
    rows: dict[int, list[Match]] = defaultdict(list)
    for match in (*_scaled(by_keywords, depth, weight), *_scaled(by_meaning, depth)):
        rows[match.document_id].append(match)
    fused = [
        max(own, key=lambda match: match.score)._replace(score=sum(match.score for match in own) / 2)
        for own in rows.values()
    ]
    return sorted(fused, key=lambda match: -match.score)


def _scaled(ranking: list[Match], depth: int, weight: float = 1) -> Iterator[Match]:
    if not ranking:
        return
    # What a full ranking leaves out is taken to be as good as its last. A shorter one has left nothing out.
    top, floor = ranking[0].score, ranking[-1].score if len(ranking) >= depth else min(ranking[-1].score, 0)
    for match in ranking:
        yield match._replace(score=weight * ((match.score - floor) / (top - floor) if top > floor else 1))
