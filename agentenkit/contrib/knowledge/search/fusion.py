"""Makes one ranking of several."""

from collections import defaultdict

from agentenkit.contrib.knowledge.search.scope import Match


def fuse(rankings: list[list[Match]], depth: int) -> list[Match]:
    """A row's score is the mean of its scores, each scaled to between 0 and 1.

    Unlike a fusion of ranks, this keeps the lead of a match that is far ahead, such as the only one with a part number.
    """
    rankings = [ranking for ranking in rankings if ranking]
    shares: dict[int, list[tuple[float, int]]] = defaultdict(list)
    for ranking in rankings:
        # What a full ranking leaves out is taken to be as good as its last. A shorter one has left nothing out.
        top, floor = ranking[0].score, ranking[-1].score if len(ranking) >= depth else min(ranking[-1].score, 0)
        for match in ranking:
            share = (match.score - floor) / (top - floor) if top > floor else 1
            shares[match.document_id].append((share, match.passage_id))
    fused = [
        Match(max(own, key=lambda each: each[0])[1], document_id, sum(share for share, _ in own) / len(rankings))
        for document_id, own in shares.items()
    ]
    return sorted(fused, key=lambda match: -match.score)
