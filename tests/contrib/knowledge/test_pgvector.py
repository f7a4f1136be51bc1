"""On a PostgreSQL that has pgvector, as a user who may not create the extension."""

import random

import psycopg
import pytest
from django.core.management import call_command

from agentenkit.contrib.knowledge.models import Vector
from agentenkit.contrib.knowledge.search import pgvector, scope
from agentenkit.contrib.knowledge.search.sql import VECTORS, run
from tests.contrib.knowledge.meanings import embed
from tests.contrib.knowledge.support import make_knowledge
from tests.contrib.knowledge.test_keywords import found
from tests.contrib.library.models import Article
from tests.support.databases import orm_on
from tests.support.services import Postgres

pytestmark = pytest.mark.once


@pytest.fixture
def superuser(tmp_path, django_db_blocker, monkeypatch):
    monkeypatch.setattr(pgvector, "MIN_VECTORS", 100)
    monkeypatch.setattr(scope, "FEW_ROWS", 1)
    with Postgres(tmp_path, pgvector=True) as server, psycopg.connect(server.url, autocommit=True) as superuser:
        superuser.execute("CREATE USER site; GRANT ALL ON SCHEMA public TO site")
        with django_db_blocker.unblock(), orm_on(server.url.replace("postgres@", "site@")):
            for app in ("agentenkit", "agentenkit_knowledge", "library"):
                call_command("migrate", app, verbosity=0)
            yield superuser


def scans():
    """How often each HNSW index was used."""
    run("SELECT pg_stat_force_next_flush()")
    return dict(run("SELECT indexrelname, idx_scan FROM pg_stat_user_indexes WHERE indexrelname LIKE '%%hnsw%%'"))


def shorter(texts):
    return [vector[:48] for vector in embed(texts)]


def test_the_index_is_made_once_the_extension_is_there_and_follows_every_change(superuser, caplog):
    rng = random.Random(1)
    texts = [" ".join(["automobile", *(f"w{rng.randrange(200)}" for _ in range(n % 5 + 1))]) for n in range(1500)]
    Article.objects.bulk_create(Article(text=text) for text in [*texts, "garden", "kitchen"])
    knowledge = make_knowledge(embedder=embed)
    knowledge.update_index()
    assert "permission denied to create extension" in caplog.text
    scanned = found(knowledge, "car")
    assert (len(scanned), scans()) == (10, {})

    superuser.execute("CREATE SCHEMA extra; GRANT USAGE ON SCHEMA extra TO site; CREATE EXTENSION vector SCHEMA extra")
    knowledge.update_index()
    assert len(set(found(knowledge, "car")) & set(scanned)) >= len(set(scanned)) - 1
    assert scans() == {"agentenkit_hnsw_1_64": 1}

    Article.objects.create(text="refund")
    Article.objects.filter(text=scanned[0]).delete()
    knowledge.update_index()
    assert found(knowledge, "money")[0] == "refund"
    assert Vector.objects.count() == Article.objects.count()

    # None of what this user may find is among the query's neighbours.
    Article.objects.filter(text__startswith="automobile").update(owner="other")
    assert set(found(knowledge, "car")) == {"garden", "kitchen", "refund"}

    knowledge = make_knowledge(embedder=shorter, get_queryset=lambda self, user: Article.objects.all())
    knowledge.update_index()
    knowledge.update_index()
    assert found(knowledge, "money")[0] == "refund"
    assert scans() == {"agentenkit_hnsw_2_48": 1}

    superuser.execute("DROP EXTENSION vector CASCADE")
    assert found(knowledge, "money")[0] == "refund"
    superuser.execute("ALTER USER site SUPERUSER")
    knowledge.update_index()
    assert list(scans()) == ["agentenkit_hnsw_2_48"]
    assert run(f"SELECT count(*) FROM {VECTORS} WHERE indexed IS NULL") == [(0,)]
