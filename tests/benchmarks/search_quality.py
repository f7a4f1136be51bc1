"""nDCG@10 of `Knowledge.search`, by keywords, by vectors and fused.

python -m tests.benchmarks.search_quality --beir CRANFIELD_FOLDER --faq /usr/share/doc/debian/FAQ --database postgres
"""

import argparse
import math
import statistics
import sys
from pathlib import Path
from unittest.mock import patch

from tests.benchmarks.search_collections import beir, database, debian_faq, minilm


def ndcg(knowledge, collection):
    def gain(relevant):
        return sum(1 / math.log2(place + 2) for place, each in enumerate(relevant) if each)

    return statistics.mean(
        gain(hit.instance.pk in answers for hit in knowledge.search(question, user=None))
        / gain([True] * min(len(answers), 10))
        for question, answers in collection.questions
    )


def measure(name, collection, *, embed):
    """The site's language is English, so any other has to be detected."""
    from tests.contrib.knowledge.support import make_knowledge
    from tests.contrib.library.models import Article

    Article.objects.all().delete()
    Article.objects.bulk_create(Article(pk, title, text) for pk, (title, text) in collection.documents.items())
    knowledge = make_knowledge(name)
    knowledge.update_index()
    scores = [ndcg(knowledge, collection)]
    if embed:
        knowledge = make_knowledge(name, embedder=staticmethod(minilm))
        minilm([question.strip() for question, _ in collection.questions])
        knowledge.update_index()
        with patch("agentenkit.contrib.knowledge.search.keywords.rank", return_value=[]):
            scores.append(ndcg(knowledge, collection))
        scores.append(ndcg(knowledge, collection))
    shown = " | ".join([*(f"{score:.3f}" for score in scores), "", ""][:3])
    print(f"| {name} | {len(collection.documents)} | {len(collection.questions)} | {shown} |", flush=True)
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beir", type=Path, help="a folder with corpus.jsonl.gz, queries.jsonl and qrels.tsv")
    parser.add_argument("--faq", type=Path, help="the folder of Debian's debian-faq packages")
    parser.add_argument("--database", choices=["sqlite", "postgres", "pgvector"], default="sqlite")
    parser.add_argument("--keywords-only", action="store_true")
    parser.add_argument("--least", type=float, default=0, help="fail if the last score on --beir is lower")
    options = parser.parse_args()
    embed = not options.keywords_only
    print("| collection | rows | questions | keywords | vectors | fused |\n" + "| --- " * 6 + "|")
    with database(options.database):
        if options.beir and measure(options.beir.name, beir(options.beir), embed=embed)[-1] < options.least:
            sys.exit(f"That is below {options.least}.")
        if options.faq:
            measure("faq-chapters", debian_faq(options.faq, "en", chapters=True), embed=embed)
            for language in ("en", "de", "fr", "ru", "ja", "zh-cn"):
                if (collection := debian_faq(options.faq, language)).questions:
                    measure(f"faq-{language}", collection, embed=embed and language in ("en", "de"))


if __name__ == "__main__":
    main()
