"""How long a search takes, and how much of an exact search's top ten it finds, on a large index.

python -m tests.benchmarks.search_scale CRANFIELD_FOLDER --passages 100000 --database pgvector
"""

import argparse
import re
import time
from collections import Counter
from functools import cached_property
from pathlib import Path
from unittest.mock import patch

import numpy as np

from agentenkit.contrib.knowledge.search.stop_words import STOP_WORDS
from tests.benchmarks.search_collections import beir, database, minilm

SENTENCES, SOURCES, RELATED = 6, 3, 30
NOISE = 0.5


def synthesize(collection, count):
    """Each passage has sentences of three related abstracts, and the same mixture of their MiniLM vectors.

    Noise with the covariance of the real vectors stands for the rest of what makes passages differ.
    """
    rng = np.random.default_rng(1)
    abstracts = [(title, text) for title, text in collection.documents.values() if text]
    real = np.array(minilm([f"{title}\n{text}" for title, text in abstracts]))
    sentences = [text.split(" . ") for _, text in abstracts]
    related = np.argsort(-real @ real.T)[:, :RELATED]
    vectors = rng.multivariate_normal(np.zeros(real.shape[1]), np.cov(real.T), count).astype(np.float32) * NOISE
    passages = []
    for vector in vectors:
        chosen = rng.choice(rng.choice(related[rng.integers(len(real))], SOURCES), SENTENCES)
        passages.append(" . ".join(sentences[at][rng.integers(len(sentences[at]))] for at in chosen)[:1150])
        vector += real[chosen].mean(axis=0)  # noqa: PLW2901
    return passages, vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


class Corpus:
    """Django need not be set up until it is used."""

    def __init__(self, collection, count):
        self.collection, self.count = collection, count
        # Owners are spread over the table, and a user may find the rows of those below some number.
        self.owners = np.random.default_rng(2).permutation(count)

    @cached_property
    def passages(self):
        return synthesize(self.collection, self.count)

    @cached_property
    def questions(self):
        return [question.strip() for question, _ in self.collection.questions]

    @cached_property
    def common_words(self):
        """The hardest queries for keywords: those that most passages match."""
        texts = (set(re.findall(r"[a-z]{4,}", text)) for _, text in self.collection.documents.values())
        counts = Counter(word for text in texts for word in sorted(text - STOP_WORDS["en"]))
        return [word for word, _ in counts.most_common(min(len(self.questions), 100))]

    @cached_property
    def query_vectors(self):
        queries = [*self.questions, *self.common_words]
        return dict(zip(queries, minilm(queries), strict=True))

    @cached_property
    def knowledge(self):
        from tests.contrib.knowledge.support import make_knowledge
        from tests.contrib.library.models import Article

        def instant(texts, kind):
            if kind == "query":
                return [self.query_vectors[text] for text in texts]
            return [self.passages[1][int(text.split()[0][1:])] for text in texts]

        def get_queryset(self, user):
            return Article.objects.filter(published=True, owner__lt=f"{self.visible:07}")

        return make_knowledge(embedder=instant, get_queryset=get_queryset, visible=self.count)

    def index(self):
        from django.db import connection

        from tests.contrib.library.models import Article

        texts = enumerate(self.passages[0])
        rows = (Article(at + 1, f"n{at}", text, owner=f"{self.owners[at]:07}") for at, text in texts)
        Article.objects.bulk_create(rows, batch_size=1000)
        began = time.perf_counter()
        self.knowledge.update_index()
        print(f"Indexed {self.count:,} passages in {time.perf_counter() - began:.0f} s.\n", flush=True)
        if connection.vendor == "postgresql":
            # Or autovacuum would, during the measurement.
            connection.cursor().execute("VACUUM ANALYZE")


def top(knowledge, question):
    return {hit.instance.pk for hit in knowledge.search(question, user=None)}


def cpu_clock():
    """Seconds of CPU in this process and its PostgreSQL backend, which other work on the machine changes less."""
    from django.db import connection

    if connection.vendor != "postgresql":
        return time.process_time()
    backend = Path(f"/proc/{connection.connection.info.backend_pid}/schedstat").read_text()
    return time.process_time() + int(backend.split()[0]) / 1e9


def measure(corpus, *, checked):
    """The first `checked` questions are also searched with every passage scored."""
    knowledge, vectors, owners, count = corpus.knowledge, corpus.passages[1], corpus.owners, corpus.count
    top(knowledge, next(iter(corpus.query_vectors)))
    visible_rows = (count, count // 5, count // 20, count * 3 // 100, count // 100, 10)
    trials = [("questions", corpus.questions, each) for each in visible_rows]
    search = "agentenkit.contrib.knowledge.search"
    print(
        "| queries | rows the user may find | median, ms | 95%, ms | 95%, CPU ms | of the exact ten, vectors | fused |"
    )
    print("| --- " * 7 + "|")
    for name, asked, visible in [*trials, ("a common word", corpus.common_words, count)]:
        knowledge.visible = visible
        times, cpu, found = [], [], {}
        for question in asked:
            used, began = cpu_clock(), time.perf_counter()
            found[question] = top(knowledge, question)
            times.append((time.perf_counter() - began) * 1000)
            cpu.append((cpu_clock() - used) * 1000)
        allowed = np.flatnonzero(owners < visible)
        with patch(f"{search}.keywords.rank", return_value=[]):
            by_vectors = [
                len(top(knowledge, question) & set(allowed[np.argsort(-(vectors @ vector)[allowed])[:10]] + 1))
                for question, vector in zip(asked[:checked], minilm(asked[:checked]), strict=True)
            ]
        with (
            patch(f"{search}.keywords._rare_combinations", return_value=None),
            patch(f"{search}.pgvector._neighbours", return_value=[]),
        ):
            fused = [len(top(knowledge, question) & found[question]) for question in asked[:checked]]
        speed = f"{np.median(times):.0f} | {np.percentile(times, 95):.0f} | {np.percentile(cpu, 95):.0f}"
        recall = f"{np.mean(by_vectors) / 10:.1%} | {np.mean(fused) / 10:.1%}" if checked else " | "
        print(f"| {name} | {visible:,} | {speed} | {recall} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("beir", type=Path)
    parser.add_argument("--passages", type=int, default=100_000)
    parser.add_argument("--database", choices=["sqlite", "postgres", "pgvector"], default="pgvector")
    parser.add_argument("--questions", type=int, default=225)
    parser.add_argument("--checked", type=int, default=50, help="how many to compare with an exact search")
    parser.add_argument("--shared-buffers", default="", help="PostgreSQL's cache, such as 1GB")
    options = parser.parse_args()
    collection = beir(options.beir)
    del collection.questions[options.questions :]
    corpus = Corpus(collection, options.passages)
    name = f"{options.beir.name}-{options.passages}"
    with database(options.database, corpus.index, keep=name, shared_buffers=options.shared_buffers):
        measure(corpus, checked=options.checked)


if __name__ == "__main__":
    main()
