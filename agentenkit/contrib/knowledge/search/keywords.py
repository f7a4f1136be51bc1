"""Ranks passages by BM25. The database's full-text index only finds them, so both databases give the same scores."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress

from agentenkit.contrib.knowledge.models import Index, Passage
from agentenkit.contrib.knowledge.search.scope import Match, Scope
from agentenkit.contrib.knowledge.search.sql import FULL_TEXT, KEYWORDS, insert, on_postgres, one_of, run, sample
from agentenkit.contrib.knowledge.search.terms import TERM_CHARS, Word, analyze, prominent, prominent_count, query_words

# BM25's constants, as in the bm25s and rank_bm25 packages.
K1, B = 1.5, 0.75
# A query's first words are weighed, and the rarest of those are searched for.
MAX_WORDS, MAX_SEARCHED = 150, 50
# How common a word is comes from a sample of passages, unless too few of those have it.
SAMPLE, MIN_IN_SAMPLE = 1000, 10
DRAWS = 2**31
# Multiples of the golden ratio spread evenly, whichever ids an index has.
DRAW_STEP = 1_327_217_885
# Where more passages than this match, those with the rarest combinations of words are scored first.
CANDIDATES = 1000
# The combinations grow exponentially with this.
MAX_COMBINED = 7
# Too many passages may have all of so few words, so those in which they are prominent come first.
FEW_WORDS = 4

COLUMNS = {
    "passage_id": "int8",
    "document_id": "int8",
    "index_id": "int8",
    "draw": "int4",
    "language": "text",
    "length": "int4",
    "terms": "text",
}


@dataclass(frozen=True)
class Weighted:
    word: Word
    weight: float
    # Its count in each passage of the sample.
    sample: Sequence[int]


@dataclass(frozen=True)
class Statistics:
    # The rarest first.
    words: list[Weighted]
    passages: float
    # Of the sample's passages.
    lengths: Sequence[int]
    # Of all the query's words, also those that no passage has.
    weight: float

    @property
    def mean_length(self) -> float:
        return max(sum(self.lengths) / len(self.lengths), 1)


def add(index: Index, passages: Sequence[Passage]) -> None:
    rows = []
    for each in passages:
        found = analyze(index.pk, each.content, each.document.language)
        draw = each.pk * DRAW_STEP % DRAWS
        rows.append((each.pk, each.document_id, index.pk, draw, found.language, found.length, found.terms))
    insert(KEYWORDS, COLUMNS, rows)


def remove(passage_ids: Sequence[int]) -> None:
    run(f"DELETE FROM {KEYWORDS} WHERE {one_of('passage_id', passage_ids)}")


def rank(index: Index, query: str, scope: Scope) -> list[Match]:
    """A passage of the mean length that has each of the query's words once scores 1."""
    words = query_words(index.pk, query, _languages(index))[:MAX_WORDS]
    if not (words and (known := _statistics(index, words)).words):
        return []
    scored = f"SELECT passage_id, document_id, {_score(known)} AS score FROM {KEYWORDS}"
    if scope.is_small:
        return [match for match in scope.best(scored) if match.score > 0]
    for attempt in _attempts(known, scope):
        if len(found := scope.best(f"{scored} WHERE {attempt}")) >= scope.enough:
            break
    return found


def _attempts(known: Statistics, scope: Scope) -> Iterator[str]:
    """Ever wider conditions, for as long as the user may find too few of the passages. The last has every match."""
    # A user who may find less gets more candidates, of which only their own are scored.
    candidates = max(CANDIDATES, 10 * scope.depth, 2 * scope.depth / scope.share)
    # Where most pass, it is quicker to check the access of the best alone.
    best = f" ORDER BY score DESC, passage_id LIMIT {8 * scope.depth}" if scope.share > 0.5 else ""
    if len(known.words) == 1 and _rare_combinations(known, candidates):
        yield _matching(_any([_where_prominent(known.words[0], known).word])) + best
    for wanted in (candidates, 4 * candidates):
        if rare := _rare_combinations(known, wanted):
            yield _matching(rare) + (best if wanted == candidates else "")
    yield _matching(_any([each.word for each in known.words]))


def _languages(index: Index) -> list[str]:
    # DISTINCT would read every row. This jumps from each language to the next.
    first = f"SELECT min(language) FROM {KEYWORDS} WHERE index_id = {index.pk}"
    sql = f"""
        WITH RECURSIVE found(code) AS (
            SELECT ({first}) UNION ALL SELECT ({first} AND language > code) FROM found WHERE code IS NOT NULL
        ) SELECT code FROM found WHERE code IS NOT NULL
    """
    return [code for (code,) in run(sql)]


def _statistics(index: Index, words: list[Word]) -> Statistics:
    rows = run(f"SELECT draw, length, {', '.join(map(_count, words))} FROM ({sample(index.pk, SAMPLE)}) drawn")
    if not rows:
        return Statistics([], 0, (), 0)
    draws, lengths, *samples = zip(*rows, strict=True)
    total = len(rows) if len(rows) < SAMPLE else SAMPLE * DRAWS / max(draws)
    seen = [len(rows) - each.count(0) for each in samples]
    counts = [each * total / len(rows) for each in seen]
    if len(rows) == SAMPLE and (rare := [at for at, each in enumerate(seen) if each < MIN_IN_SAMPLE]):
        counted = (f"(SELECT count(*) FROM {KEYWORDS} WHERE {_matching(_any([words[at]]))})" for at in rare)
        for at, count in zip(rare, run(f"SELECT {', '.join(counted)}")[0], strict=True):
            counts[at] = min(count, total)
    weights = [math.log(1 + (total - count + 0.5) / (count + 0.5)) for count in counts]
    weighted = sorted(compress(map(Weighted, words, weights, samples), counts), key=lambda each: -each.weight)
    return Statistics(weighted[:MAX_SEARCHED], total, lengths, sum(weights))


def _rare_combinations(known: Statistics, wanted: float) -> str | None:
    """Matches about `wanted` passages, whose words weigh most together. None if no more than that match at all."""
    for start in range(0, len(known.words), MAX_COMBINED):
        words = known.words[start : start + MAX_COMBINED]
        if len(known.words) <= FEW_WORDS:
            words += [_where_prominent(each, known) for each in words]
        present = ([each.weight if count else 0 for count in each.sample] for each in words)
        sums = sorted(map(sum, zip(*present, strict=True)), reverse=True)
        place = max(round(wanted * len(sums) / known.passages), 3)
        if place < len(sums) and sums[place]:
            # So few passages have the earlier words that each is a candidate.
            rarer = [_any([each.word]) for each in known.words[:start]]
            # Less a little, since the same weights are added in another order.
            return _either([*rarer, _weighing(words, sums[place] - 1e-9)])
    return None


def _where_prominent(plain: Weighted, known: Statistics) -> Weighted:
    word = {language: tuple(map(prominent, terms)) for language, terms in plain.word.items()}
    counts = [count >= prominent_count(length) for count, length in zip(plain.sample, known.lengths, strict=True)]
    # What BM25 adds to the score of a single mention.
    return Weighted(word, plain.weight * 2 / 3, counts)


def _weighing(words: list[Weighted], least: float) -> str:
    either, both = _operators()
    ways = []
    for at, each in enumerate(words):
        if sum(other.weight for other in words[at:]) < least:
            break
        own = _any([each.word])
        rest = each.weight < least and _weighing(words[at + 1 :], least - each.weight)
        ways.append(f"{own}{both}{rest}" if rest else own)
    return f"({either.join(ways)})"


def _operators() -> tuple[str, str]:
    return (" | ", " & ") if on_postgres() else (" OR ", " AND ")


def _any(words: list[Word]) -> str:
    terms = list(chain.from_iterable(terms for word in words for terms in word.values()))
    return _either(terms)


def _either(terms: list[str]) -> str:
    # In halves, since SQLite limits the depth of an expression.
    half = len(terms) // 2
    return f"({_either(terms[:half])}{_operators()[0]}{_either(terms[half:])})" if half else terms[0]


def _matching(expression: str) -> str:
    """Terms are lower-case letters, and belong to one index."""
    if on_postgres():
        return f"lexemes @@ '{expression}'::tsquery"
    return f"passage_id IN (SELECT rowid FROM {FULL_TEXT} WHERE {FULL_TEXT} MATCH '{expression}')"


def _count(word: Word) -> str:
    """SQL for how often a passage has the word."""

    def digit(term: str) -> str:
        if on_postgres():
            # Most passages lack the term, and the sorted `lexemes` tell that sooner than a scan of `terms`.
            return f"CASE WHEN lexemes @@ '{term}'::tsquery THEN ascii(split_part(terms, '{term}:', 2)) END"
        return f"unicode(substr(terms, nullif(instr(terms, '{term}:'), 0) + {TERM_CHARS + 1}, 1))"

    def highest(terms: tuple[str, ...]) -> str:
        if on_postgres():
            return f"greatest({', '.join(map(digit, terms))}, 48)"
        return f"max({', '.join(f'coalesce({digit(term)}, 48)' for term in terms)}, 48)"

    cases = " ".join(f"WHEN '{language}' THEN {highest(terms)} - 48" for language, terms in word.items())
    return f"CASE language {cases} ELSE 0 END"


def _score(known: Statistics) -> str:
    def number(value: float) -> str:
        return f"CAST({value} AS double precision)"

    # `count / (count + damping)`, written so that the count is looked up once.
    damping = f"({number(K1 * (1 - B))} + {number(K1 * B / known.mean_length)} * length)"
    scale = (1 + K1) / known.weight
    return " + ".join(
        f"{number(each.weight * scale)} * (1 - {damping} / ({_count(each.word)} + {damping}))" for each in known.words
    )
