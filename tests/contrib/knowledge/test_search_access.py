import pytest
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.files.base import ContentFile
from django.db import connection, models
from django.db.models import Count, Window
from django.db.models.functions import RowNumber
from django.test.utils import isolate_apps

from agentenkit.contrib.knowledge.search import keywords, scope
from tests.contrib.knowledge.meanings import embed
from tests.contrib.knowledge.support import make_knowledge
from tests.contrib.library.models import Article, Memo, Shelf

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True, params=["listed", "many passages", "joined"])
def size(request, monkeypatch):
    """A few rows take each of the ways that the access check has for larger numbers."""
    if request.param != "listed":
        monkeypatch.setattr(scope, "FEW_ROWS" if request.param == "joined" else "FEW_PASSAGES", 1)


def indexed(rows, **attributes):
    """The user of a search is the queryset that they may find."""
    model = type(rows[0])
    model.objects.bulk_create(rows)
    knowledge = make_knowledge(
        model=model,
        embedder=embed,
        get_queryset=lambda self, user: user,
        get_indexed_queryset=lambda self: model.objects.all(),
        **attributes,
    )
    knowledge.update_index()
    return knowledge


def found(knowledge, query, rows, **options):
    return [hit.instance for hit in knowledge.search(query, user=rows, **options)]


def test_a_user_who_may_find_few_rows_gets_their_best(monkeypatch):
    monkeypatch.setattr(keywords, "CANDIDATES", 10)
    mine = [Article(text="refund " * (3 - n) + "other words " * 5, owner="me") for n in range(3)]
    knowledge = indexed([*(Article(text="refund policy") for _ in range(1200)), *mine])
    for embedder in (embed, None):
        type(knowledge).embedder = embedder
        assert found(knowledge, "refund policy", Article.objects.filter(owner="me")) == mine


def test_a_long_document_takes_one_place():
    long = Article(text="\n\n".join(f"# Part\n\nrefund refund {n}" for n in range(500)))
    knowledge = indexed([long, *(Article(text=f"a refund among other words {n}") for n in range(4))], passage_chars=30)
    hits = found(knowledge, "refund", Article.objects.all())
    assert (hits[0], len(hits), len(set(hits))) == (long, 5, 5)


def test_any_queryset_will_do():
    shelf = Shelf.objects.create(name="100% mine")
    rows = [Article(text="refund", shelf=shelf), Article(text="refund", shelf=shelf), Article(text="refund")]
    knowledge, every = indexed(rows), Article.objects.order_by("pk")
    joined = every.filter(shelf__articles__text="refund")
    for allowed in [
        joined,
        joined.distinct(),
        every[:2],
        every.filter(shelf__name__contains="100%").select_related("shelf").only("shelf"),
        every.annotate(count=Count("shelf")).filter(count=1),
        every.annotate(place=Window(RowNumber(), order_by="pk")).filter(place__lt=3),
        Article.objects.filter(pk=rows[0].pk).union(Article.objects.filter(shelf=shelf), all=True),
        every.extra(where=["library_article.shelf_id IS NOT NULL"]),
        shelf.articles,
    ]:
        assert found(knowledge, "refund", allowed) == rows[:2]
    for allowed in [every.none(), every.filter(pk__in=[]), every.filter(owner="nobody")]:
        assert found(knowledge, "refund", allowed) == []


def test_the_keys_of_another_table_or_database_give_no_access(monkeypatch):
    knowledge = indexed([row := Article(text="refund")])
    for wrong in (None, Shelf.objects.all()):
        with pytest.raises(ImproperlyConfigured, match="must return a queryset of Article"):
            found(knowledge, "refund", wrong)
    with pytest.raises(ImproperlyConfigured, match="reads the database 'other'"):
        found(knowledge, "refund", Article.objects.using("other"))
    with monkeypatch.context() as patched:
        patched.setitem(settings.DATABASES, "other", {"TEST": {"MIRROR": "default"}})
        assert found(knowledge, "refund", Article.objects.using("other")) == [row]


def test_uuid_keys():
    rows = [Memo(text="refund", owner=owner) for owner in ("me", "me", "other")]
    assert set(found(indexed(rows, fields=["text"]), "refund", Memo.objects.filter(owner="me"))) == set(rows[:2])


@isolate_apps("tests.contrib.library")
def test_text_keys_beside_an_index_with_other_keys():
    class Page(models.Model):
        path = models.CharField(primary_key=True, max_length=20)
        text = models.TextField()

        class Meta:
            app_label = "library"

        def __str__(self):
            return self.path

    with connection.cursor() as cursor:
        cursor.execute("CREATE TABLE library_page (path varchar(20) PRIMARY KEY, text text)")
    rows = [Page(path, "refund") for path in ("007", "it's 100%", "7")]
    pages = indexed(rows, fields=["text"])
    assert set(found(pages, "refund", Page.objects.exclude(path="7"))) == set(rows[:2])
    memos = indexed([Memo(text="refund"), Memo(text="refund")], name="memos", fields=["text"])
    assert len(found(memos, "refund", Memo.objects.all())) == 2


def test_what_was_deleted_hidden_or_changed_is_not_returned_while_the_index_is_behind():
    rows = [Article(text="refund secret") for _ in range(3)] + [Article(text="a refund and much else") for _ in "ab"]
    knowledge, every = indexed(rows), Article.objects.all()
    every.filter(pk=rows[0].pk).delete()
    every.filter(pk=rows[1].pk).update(published=False)
    every.filter(pk=rows[2].pk).update(text="refund")
    every.filter(pk=rows[3].pk).update(text="a refund and much else\n\nOne more paragraph")
    assert found(knowledge, "refund secret", every.filter(published=True), limit=2) == rows[3:]


def test_a_file_that_was_replaced_under_its_name_is_not_quoted():
    row = Article()
    row.file.save("terms.txt", ContentFile(b"refund secret"), save=False)
    knowledge = indexed([row])
    assert found(knowledge, "refund", Article.objects.all()) == [row]
    with row.file.storage.open(row.file.name, "wb") as file:
        file.write(b"refund")
    assert found(knowledge, "refund", Article.objects.all()) == []
