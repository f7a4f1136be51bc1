"""Turns passages and queries into terms, in the same way for every database."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from itertools import chain
from string import ascii_lowercase

from Stemmer import Stemmer

from agentenkit.contrib.knowledge.search.stop_words import STOP_WORDS

TERM_CHARS = 8
# A count is one digit. BM25 gives little for more.
MAX_COUNT = 9
MAX_WORD_CHARS = 100
# The codes of Snowball's stemmers. Other languages share the empty code, and are not stemmed.
STEMMED = frozenset(
    re.findall(
        r"\w+", "ar ca cs da de el en eo es et eu fa fi fr ga hi hu hy id it lt ne nl no pl pt ro ru sr sv ta tr"
    )
)
ALL_STOP_WORDS = frozenset(chain(*STOP_WORDS.values()))

HAN = "\u3005\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"
# Scripts that do not set words apart: Han, kana, Hangul (whose particles are attached), Thai, Lao, Burmese and Khmer.
UNSPACED = f"{HAN}\u3041-\u309f\u30a1-\u30fa\u30fc-\u30ff\uac00-\ud7a3\u0e01-\u0eff\u1000-\u1049\u1780-\u17d3"
# `\w` lacks combining marks, such as the vowels of Indian scripts.
MARKS = "".join(each for each in map(chr, range(0x300, 0x1E00)) if unicodedata.category(each).startswith("M"))
WORD = re.compile(rf"[\w{MARKS}]+")
UNSPACED_RUN = re.compile(f"[{UNSPACED}]+")
HAN_RUN = re.compile(f"[{HAN}]+")
# Accents, and the optional vowels of Hebrew and Arabic.
ACCENT = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u0652]")
INVISIBLE = re.compile("[\u00ad\u200d\u2060]")
ASCII_SEPARATORS = bytes(code if code < 128 and chr(code).isalnum() else ord(" ") for code in range(256))
LETTERS = bytes(ord(ascii_lowercase[code % 26]) for code in range(256))

# A word of a query: its terms in each language of the index.
Word = dict[str, tuple[str, ...]]


@dataclass(frozen=True)
class Analysis:
    language: str
    length: int
    terms: str


def analyze(index_id: int, text: str, language: str) -> Analysis:
    """`language` is a code such as "pt-br". It gives way if the text is plainly in another."""
    words, runs = _split(text)
    for run in runs:
        words += _pairs(run)
        words += "".join(HAN_RUN.findall(run)) or (run if len(run) == 1 else "")
    counts = Counter(words)
    language = _language_of(counts, language)
    terms: dict[str, int] = {}
    for word, count in counts.items():
        for term in _terms(index_id, language, word[:MAX_WORD_CHARS]):
            terms[term] = terms.get(term, 0) + count
    listed = [f"{term}:{min(MAX_COUNT, count)}" for term, count in terms.items()]
    least = prominent_count(len(words))
    listed += [f"{prominent(term)}:1" for term, count in terms.items() if count >= least]
    return Analysis(language, len(words), " ".join(listed))


def prominent(term: str) -> str:
    """A second term for a word that is frequent in its passage, so that a common word's best passages can be found."""
    return term[::-1]


def prominent_count(length: int) -> float:
    """The count at which BM25 gives two thirds of a word's weight, if the mean length is 150 words."""
    return min(0.75 + length / 67, MAX_COUNT)


def query_words(index_id: int, query: str, languages: list[str]) -> list[Word]:
    words, runs = _split(query)
    for run in runs:
        words += _pairs(run) or [run]
        # One character is a word if it stands between kana, and may be one within a phrase.
        words += chain(*(han for han in HAN_RUN.findall(run) if len(han) == 1 or len(han) > 3))
    # "IT" and "WHO" are names.
    names = set() if query.isupper() else {name.casefold() for name in re.findall(r"\b[A-Z]{2,}\b", query)}
    skipped = _stop_words(set(words), names, languages)
    found = (
        {each: _terms(index_id, each, word[:MAX_WORD_CHARS]) for each in languages if word not in skipped[each]}
        for word in words
    )
    return list({tuple(word.values()): word for word in found if word}.values())


def _stop_words(words: set[str], names: set[str], languages: list[str]) -> dict[str, set[str]]:
    """The words to leave out for each language, unless the query has no others."""
    own = {each: words.intersection(STOP_WORDS.get(each, ())) - names for each in languages}
    most = max(own.values(), key=len, default=set())
    if most == words:
        return {each: set() for each in languages}
    # If the query is plainly in one language, a "the" in a passage of another is no match either.
    return {each: found | most if len(most) > max(2 * len(found), 1) else found for each, found in own.items()}


def _split(text: str) -> tuple[list[str], list[str]]:
    """The words, and the runs of characters in scripts that have no spaces."""
    if text.isascii():
        return text.lower().encode().translate(ASCII_SEPARATORS).decode().split(), []
    text = INVISIBLE.sub("", unicodedata.normalize("NFKC", text).casefold()).replace("_", " ")
    return WORD.findall(UNSPACED_RUN.sub(" ", text)), UNSPACED_RUN.findall(text)


def _pairs(run: str) -> list[str]:
    return [run[at : at + 2] for at in range(len(run) - 1)]


def _language_of(words: Counter[str], given: str) -> str:
    given = re.split("[-_]", given.lower())[0]
    given = {"nb": "no", "nn": "no"}.get(given, given)
    common = ALL_STOP_WORDS.intersection(words)
    own = len(common.intersection(STOP_WORDS.get(given, ())))
    if own * 2 < len(common):
        votes = {language: len(common & listed) for language, listed in STOP_WORDS.items()}
        best = max(votes, key=votes.__getitem__)
        # A language with no list gets no votes, so it takes more to overrule it.
        if votes[best] > (max(2 * own, 1) if given in STOP_WORDS else 7):
            return best
    return given if given in STEMMED else ""


@lru_cache(maxsize=30_000)
def _terms(index_id: int, language: str, word: str) -> tuple[str, ...]:
    """Two, if the word would have another stem when typed without its accents."""
    forms = [word, _without_accents(word)]
    # A stemmer cannot be shared between threads.
    stems = Stemmer(language, 0).stemWords(forms) if language else forms
    # Hashes are of one length and alphabet, and what a full-text index keeps of a deleted row cannot be read as text.
    return tuple(
        blake2b(f"{index_id} {language} {stem}".encode(), digest_size=TERM_CHARS).digest().translate(LETTERS).decode()
        for stem in dict.fromkeys(map(_without_accents, stems))
    )


def _without_accents(word: str) -> str:
    if word.isascii():
        return word
    return unicodedata.normalize("NFC", ACCENT.sub("", unicodedata.normalize("NFD", word)))
