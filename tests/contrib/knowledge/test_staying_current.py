"""Saves, deletes and what sends no signal reach the index, and text that nobody may find leaves it."""

import threading
from datetime import timedelta
from io import StringIO
from unittest.mock import patch

import pytest
from django.contrib.auth.models import User
from django.core import mail
from django.core.management import CommandError, call_command
from django.db import OperationalError, connection, transaction
from django.db.models import Exists, Q
from django.db.models.functions import Now
from django.test.utils import CaptureQueriesContext
from django.urls import reverse_lazy
from django.utils import timezone
from django.utils.translation import get_language

from agentenkit.contrib.knowledge import base, changes, indexing, storage
from agentenkit.contrib.knowledge.models import Change, Document, Index, Keywords, Passage, Vector
from tests.contrib.knowledge.support import catch_up, make_knowledge, passages, scan
from tests.contrib.library.models import Article, Memo, Shelf
from tests.support.databases import TEST_DB
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db


@pytest.fixture
def committing(django_capture_on_commit_callbacks):
    return lambda: django_capture_on_commit_callbacks(execute=True)


def command(*arguments):
    call_command("agentenkit_index", *arguments, stdout=(output := StringIO()), stderr=output)
    return output.getvalue()


def test_saves_and_deletes_are_indexed_without_a_scan(committing):
    make_knowledge().update_index()
    with committing():
        article = Article.objects.create(text="First", shelf=Shelf.objects.create())
    catch_up()
    assert passages() == ["First"]
    with committing():
        article.text = "Second"
        article.save()
    catch_up()
    assert passages() == ["Second"]
    with committing():
        article.shelf.delete()
    catch_up()
    assert (passages(), Document.objects.count(), Change.objects.count()) == ([], 0, 0)


def test_a_scan_finds_what_sent_no_signal(monkeypatch):
    monkeypatch.setattr(indexing, "BATCH", 2)
    make_knowledge(model=Memo, fields=["text"], get_queryset=lambda self, user: Memo.objects.all())
    Memo.objects.bulk_create(Memo(text=text) for text in "abcde")
    catch_up()
    Memo.objects.filter(text="a").update(text="z")
    Memo.objects.filter(text__in="bcd").delete()
    catch_up()
    assert sorted(passages()) == list("abcde")
    scan()
    assert sorted(passages()) == ["e", "z"]


def test_old_text_is_not_returned_while_the_index_is_behind(user):
    Article.objects.create(title="Door", text="# Code\n\nThe code is 1234.\n\n# Hours\n\nOpen daily.")
    (knowledge := make_knowledge()).update_index()
    Article.objects.update(text="# Hours\n\nOpen daily.")
    assert knowledge.search("1234", user=user) == []
    assert [hit.text for hit in knowledge.search("daily", user=user)] == ["Open daily."]


ROWS = Article.objects.all()
LIVE = ROWS.filter(published=True)


def all_without_a_shelf(user):
    try:
        return LIVE.filter(shelf=user.profile.shelf)
    except Shelf.DoesNotExist:
        return ROWS


ACCESS = {
    "the same for all": (lambda user: LIVE, "ac"),
    "by flags": (lambda user: LIVE if user.is_staff else LIVE.filter(owner=""), "ac"),
    "by permission": (lambda user: ROWS if user and user.is_active and user.has_perm("a.b") else LIVE, "abc"),
    "for runs without a user": (lambda user: ROWS if user is None else LIVE, "abc"),
    "sliced": (lambda user: LIVE.order_by("-text")[:1], "c"),
    "by who it is": (lambda user: ROWS.filter(Q(owner=user.username) | Q(published=True)), "abc"),
    "by who it is, if published": (lambda user: LIVE.filter(Q(owner=user.get_username()) | Q(owner="")), "ac"),
    "by the user in a relation": (lambda user: LIVE.filter(Exists(User.objects.filter(groups__user=user))), "ac"),
    "by groups": (
        lambda user: LIVE.filter(owner__in=User.objects.filter(groups__in=user.groups.all()).values("username")),
        "ac",
    ),
    "by exclusion": (lambda user: LIVE.exclude(owner=user.username).distinct(), "ac"),
    "for visitors": (lambda user: ROWS if user and user.pk is None else LIVE, "abc"),
    "by a name in Python": (lambda user: ROWS if user.username == "root" else LIVE, "abc"),
    "by what may be None": (lambda user: ROWS if user.last_login is None and user.is_staff else LIVE, "abc"),
    "a slice of the user's own": (lambda user: LIVE.filter(owner=user.username).order_by("pk")[:1], "ac"),
    "a union": (lambda user: LIVE.filter(owner=user.username).union(LIVE.filter(owner="")), "ac"),
    "a difference": (lambda user: ROWS.difference(ROWS.filter(owner=user.username)), "abc"),
    "by a profile": (lambda user: LIVE.filter(owner=user.profile.team.name, language=user.profile.language), "ac"),
    "by a relation's values": (lambda user: LIVE.filter(owner__in=user.teams.values_list("name", flat=True)), "ac"),
    "by a group's name": (lambda user: LIVE if user.groups.filter(name="a").exists() else LIVE.filter(owner=""), "ac"),
    "by two groups": (
        lambda user: ROWS if user.groups.filter(name="a") and not user.groups.filter(name="b") else LIVE,
        "abc",
    ),
    "by a role": (lambda user: LIVE if user.role in ("editor", "admin") else LIVE.filter(owner=""), "ac"),
    "by a role that sees drafts": (lambda user: ROWS if user.profile.role == "editor" else LIVE, "abc"),
    "by an order in Python": (lambda user: ROWS if user.profile.level > 3 else LIVE, "abc"),
    "by an order after None": (lambda user: ROWS if user.team is None and user.level > 3 else LIVE, "abc"),
    "by a missing profile": (lambda user: ROWS if user.is_staff and not hasattr(user, "customer") else LIVE, "abc"),
    "by a profile that does not exist": (all_without_a_shelf, "abc"),
    "by a profile's flag": (lambda user: ROWS if user.profile.is_active is True else LIVE, "abc"),
    "in one of the languages": (lambda user: ROWS if get_language() == "fr" else LIVE, "abc"),
    "by a loop": (lambda user: ROWS.filter(owner__in=[each.name for each in user.groups.all()]), "abc"),
    "by the active language": (lambda user: LIVE.filter(language=get_language()), "ac"),
    "by the time": (lambda user: LIVE.alias(now=Now()).filter(now__gt=timezone.now() - timedelta(days=2)), "ac"),
    "by the user as a value": (lambda user: ROWS.filter(owner=f"{user}"), "abc"),
    "nothing is public any more": (lambda user: ROWS.filter(pk__in=[]), ""),
    "only in a request": (lambda user: {}["tenant"], "abc"),
}


@pytest.mark.parametrize("access", ACCESS)
def test_it_holds_the_text_of_the_rows_that_anybody_may_find(access, settings):
    settings.LANGUAGES = [("de", "German"), ("en", "English"), ("fr", "French")]
    Article.objects.bulk_create([Article(text="a"), Article(text="b"), Article(text="c", owner="ann", language="fr")])
    make_knowledge(get_queryset=lambda self, user: ROWS.all()).update_index()
    Article.objects.filter(text="b").update(published=False)
    make_knowledge(get_queryset=lambda self, user: ACCESS[access][0](user))
    scan()
    assert "".join(passages()) == ACCESS[access][1]


def test_a_failure_of_the_database_sends_no_private_row_to_the_embedder():
    def get_queryset(self, user):
        raise OperationalError("It is away")

    Article.objects.create(text="Secret", published=False)
    sent = []
    make_knowledge(get_queryset=get_queryset, embedder=lambda texts: sent.extend(texts) or [[1, 2]] * len(texts))
    catch_up()
    assert (passages(), sent) == ([], [])


def test_it_warns_if_it_has_to_index_every_row(caplog):
    make_knowledge("untold", get_queryset=lambda self, user: LIVE.filter(owner=f"{user}")).update_index()
    assert caplog.text.count("Every row of 'untold' is indexed") == 1


def test_a_lazy_address_is_kept(user, monkeypatch):
    monkeypatch.setattr(Article, "get_absolute_url", lambda self: reverse_lazy("admin:index"))
    Article.objects.create(text="Returns")
    (knowledge := make_knowledge()).update_index()
    assert knowledge.search("returns", user=user)[0].url == "/admin/"


@pytest.mark.parametrize("withdraw", [ROWS.all().delete, lambda: ROWS.update(published=False)])
def test_nothing_of_a_withdrawn_row_stays(withdraw):
    tables = [Document, Passage, Keywords, Vector]
    Article.objects.create(title="Secret", text="# Secret\n\nSecret")
    make_knowledge(embedder=lambda texts: [[1, 2]] * len(texts)).update_index()
    assert [each.objects.count() for each in tables] == [1] * 4
    withdraw()
    scan()
    assert [each.objects.count() for each in tables] == [0] * 4


def test_the_indexed_rows_can_be_named(committing):
    article = Article.objects.create(text="Secret")
    make_knowledge(get_indexed_queryset=lambda self: LIVE.all()).update_index()
    with committing():
        article.published = False
        article.save()
    catch_up()
    assert passages() == []


def test_another_models_rows_never_get_this_ones_text(user, committing):
    with committing():
        make_knowledge()
        Shelf.objects.create(pk=Article.objects.create(text="Secret").pk, name="Public")
    catch_up()
    Change.objects.create(name="handbook", key="no number")
    knowledge = make_knowledge(model=Shelf, fields=["name"], get_queryset=lambda self, user: Shelf.objects.all())
    assert knowledge.search("secret", user=user) == []
    catch_up()
    assert "has no class" in command()
    assert passages() == ["Secret", "Public"]
    command("--prune")
    assert passages() == ["Public"]


def test_an_index_without_a_class_is_deleted_after_a_week():
    Article.objects.create(text="Old")
    make_knowledge().update_index()
    base.registry.clear()
    catch_up()
    assert passages() == ["Old"]
    Index.objects.update(scan_at=timezone.now() - timedelta(days=8))
    catch_up()
    assert (passages(), Index.objects.count()) == ([], 0)


def test_a_broken_index_holds_up_no_other():
    Article.objects.create(text="Fine")
    make_knowledge("broken", get_indexed_queryset=lambda self: 1 / 0)
    make_knowledge()
    catch_up()
    assert passages() == ["Fine"]
    assert "ZeroDivisionError" in Index.objects.get(name="broken").error
    with pytest.raises(CommandError, match="broken: ZeroDivisionError"):
        command()


def test_the_command_shows_progress_and_keeps_what_it_did_when_interrupted(monkeypatch):
    monkeypatch.setattr(indexing, "BATCH", 2)
    make_knowledge()
    Article.objects.bulk_create(Article(text=text) for text in "abcde")
    with (
        patch.object(storage, "add_passages", side_effect=[None, KeyboardInterrupt]),
        pytest.raises(CommandError, match="Interrupted"),
    ):
        command()
    assert passages() == ["a", "b"]
    output = command("handbook")
    assert "of 5 rows checked" in output
    assert "5 rows indexed in 5 passages, 0 failed. Now: 3 rows read" in output
    with pytest.raises(CommandError, match="There are: handbook"):
        command("other")


@pytest.mark.django_db(transaction=True)
def test_a_save_makes_no_query_and_waits_for_nothing(monkeypatch):
    make_knowledge()
    monkeypatch.delattr(mail, "outbox")
    may_save, save = threading.Event(), changes._save
    monkeypatch.setattr(changes, "_save", lambda notes: may_save.wait(30) and save(notes))
    with transaction.atomic():
        Article.objects.create()
        transaction.set_rollback(True)
    with CaptureQueriesContext(connection) as queries:
        article = Article.objects.create()
        article.save()
    assert len(queries) == 2
    may_save.set()
    eventually(lambda: not changes.writer.thread)
    assert {each.key for each in Change.objects.all()} == {str(article.pk)}


@pytest.mark.django_db(transaction=True)
def test_a_save_succeeds_when_its_note_cannot_be_written(caplog):
    make_knowledge()
    with patch.object(Change._meta, "db_table", "missing"):
        Article.objects.create()
    assert "could not be noted" in caplog.text


@pytest.mark.skipif(TEST_DB != "postgres", reason="It reads PostgreSQL's counters")
def test_a_first_indexing_does_not_read_whole_tables_for_each_batch(monkeypatch):
    def rows_read():
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname ~ %s",
                ["^library_article"],
            )
            return cursor.fetchone()[0]

    monkeypatch.setattr(indexing, "BATCH", 50)
    Article.objects.bulk_create(Article(text=str(number)) for number in range(1500))
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE library_article")
    before = rows_read()
    make_knowledge().update_index()
    assert rows_read() - before < 10 * 1500
