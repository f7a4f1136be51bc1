import threading

import pytest
from django.db import connection

from agentenkit.contrib.knowledge import embedders
from agentenkit.contrib.knowledge.models import Vector
from agentenkit.contrib.knowledge.search import scope, vectors
from tests.contrib.knowledge.meanings import embed
from tests.contrib.knowledge.test_keywords import found, indexed
from tests.contrib.library.models import Article

pytestmark = pytest.mark.django_db


def test_it_finds_by_meaning_and_by_words():
    def without_numbers(texts):
        return embed([text.replace("xk4471", "") for text in texts])

    knowledge = indexed("automobile", "part xk4471", "garden", "kitchen", embedder=without_numbers)
    assert found(knowledge, "car")[0] == "automobile"
    assert found(knowledge, "xk4471") == ["part xk4471"]
    assert set(found(knowledge, "car xk4471", limit=2)) == {"automobile", "part xk4471"}


def test_a_passage_with_little_of_the_query_does_not_beat_one_that_means_it():
    knowledge = indexed("automobile refund", "back garden", "kitchen", embedder=embed)
    assert found(knowledge, "car money back")[:2] == ["automobile refund", "back garden"]


def test_what_resembles_the_best_hit_follows_it():
    places = {"wing": [1, 0], "wing lift": [1, 0.3], "above": [1, 0.8], "below": [1, -0.75]}
    knowledge = indexed("below", "above", "wing lift", embedder=lambda texts: [places[text] for text in texts])
    assert found(knowledge, "wing") == ["wing lift", "above", "below"]


def test_a_passage_that_has_no_vector_yet_is_found_by_its_words():
    knowledge = indexed("garden", "kitchen", "part xk4471", embedder=embed)
    Vector.objects.filter(passage__text="part xk4471").delete()
    assert found(knowledge, "xk4471")[0] == "part xk4471"


def test_what_both_find_comes_first():
    knowledge = indexed("automobile", "insurance of a house or flat", "automobile insurance", embedder=embed)
    assert found(knowledge, "car insurance")[0] == "automobile insurance"


@pytest.mark.parametrize("fault", ["raises", "hangs", "has another size", "is not a number"])
def test_keywords_answer_if_the_embedder(fault, monkeypatch):
    monkeypatch.setattr(embedders, "QUERY_SECONDS", 0.05)
    monkeypatch.setattr(embedders, "_resting", {})
    over, calls = threading.Event(), []

    def failing(texts, kind):
        if kind == "document":
            return embed(texts)
        calls.append(texts)
        if fault == "hangs":
            over.wait()
        return {"has another size": [[1.0, 2.0]], "is not a number": [[float("nan")] * 64]}[fault]

    knowledge = indexed("automobile", "refund", embedder=failing)
    try:
        assert found(knowledge, "refund") == found(knowledge, "refund") == ["refund"]
        assert fault != "hangs" or len(calls) <= 1
    finally:
        over.set()


def test_the_scan_has_a_limit_on_what_the_user_may_find(monkeypatch, caplog):
    monkeypatch.setattr(scope, "FEW_ROWS", 1)
    monkeypatch.setattr(vectors, "CHUNK", 2)
    monkeypatch.setattr(vectors, "MAX_SCANNED", 3)
    knowledge = indexed("garden", "kitchen", "insurance", "automobile", embedder=embed)
    assert found(knowledge, "car insurance") == ["insurance"]
    assert "pgvector" in caplog.text
    Article.objects.filter(text="garden").update(published=False)
    assert found(knowledge, "car")[0] == "automobile"


def test_a_reranker_chooses_among_more_than_the_limit():
    def rerank(self, query, hits):
        return sorted(hits, key=lambda hit: -len(hit.text))

    knowledge = indexed(*("refund" + " and" * n for n in range(20)), rerank=rerank)
    assert found(knowledge, "refund", limit=1) == ["refund" + " and" * 19]


def test_the_hits_keep_their_order_if_the_reranker_fails(caplog):
    def rerank(self, query, hits):
        hits.reverse()
        raise TimeoutError

    assert found(indexed("refund", "a late refund", rerank=rerank), "refund") == ["refund", "a late refund"]
    assert "reranker" in caplog.text


def test_a_removed_row_leaves_no_vector():
    knowledge = indexed("automobile", "garden", embedder=embed)
    Article.objects.filter(text="garden").delete()
    knowledge.update_index()
    assert Vector.objects.count() == 1


@pytest.mark.skipif(connection.vendor != "postgresql", reason="SQLite has no settings")
def test_a_search_leaves_the_settings_of_the_hosts_transaction():
    knowledge = indexed("automobile", embedder=embed)
    with connection.cursor() as cursor:
        before = cursor.execute("SHOW ALL").fetchall()
        assert found(knowledge, "car") == found(knowledge, "car") == ["automobile"]
        assert cursor.execute("SHOW ALL").fetchall() == before
