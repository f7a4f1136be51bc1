"""What becomes of a row's fields and files, and what a passage knows."""

from unittest.mock import patch

import pytest
from django.core.files.base import ContentFile
from django.core.files.storage import FileSystemStorage
from hypothesis import given, settings
from hypothesis import strategies as st

from agentenkit.contrib.knowledge import splitting
from agentenkit.contrib.knowledge.models import Document
from tests.contrib.knowledge.support import make_knowledge, passages, scan
from tests.contrib.library.models import Article, Memo, Shelf
from tests.support.files import docx, pdf

pytestmark = [pytest.mark.django_db, pytest.mark.once]

HTML = """<h1>Returns</h1><p>Send it <a href="/back">back</a> &amp; <b>wait</b>.</p><script>track()</script>
<h2>Cards</h2><p hidden>Old rule</p><ul><li>Five days</li></ul><img src="data:image/png;base64,AAAA" alt="A card">"""
CASES = {
    "markdown": (
        "Intro\r\n\r\n# Refunds\n\n## Cards\n\nFive days.\n\n```\n# code\n```\nCash\n----\nNow.\n# Empty\n# Last\nEnd",
        [
            ("", "Intro"),
            ("Refunds › Cards", "Five days.\n\n```\n# code\n```"),
            ("Refunds › Cash", "Now."),
            ("Empty", "Empty"),
            ("Last", "End"),
        ],
    ),
    "html": (HTML, [("", "Send it back & wait."), ("Cards", "- Five days\n\nA card")]),
    "html in markdown": ("Write `<p>Hi</p>` here.", [("", "Write `<p>Hi</p>` here.")]),
    "text": ("If a < b and c > d, mail <a@b.example>.", [("", "If a < b and c > d, mail <a@b.example>.")]),
    "tags that never close": ("<p>" + "<span>" * 1500 + "Deep</p>", [("", "Deep")]),
    "an email's signature": ("It is broken.\n-- \nBob", [("", "It is broken.\n-- \nBob")]),
    "front matter": ("---\ntags: help\n---\nHi\n# Cards\nBye", [("", "---\ntags: help\n---\nHi"), ("Cards", "Bye")]),
    "only a title": ("", [("", "Returns")]),
}


@pytest.fixture(autouse=True)
def _media(settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path


@pytest.mark.parametrize("case", CASES)
def test_a_passage_knows_its_section(case):
    Article.objects.create(title="Returns", text=CASES[case][0])
    make_knowledge().update_index()
    assert passages("section", "text") == CASES[case][1]


def test_a_format_can_be_given():
    Article.objects.create(text="# Not a heading\n<p>Nor a tag</p>")
    make_knowledge(formats={"text": "text"}).update_index()
    assert passages() == ["# Not a heading\n<p>Nor a tag</p>"]


def test_long_text_is_cut_between_paragraphs():
    paragraphs = [f"Paragraph {number}. " + "Some words. " * 58 + "End." for number in range(3)]
    Article.objects.create(text="\n\n".join(paragraphs))
    make_knowledge().update_index()
    assert passages() == paragraphs


@settings(max_examples=100, deadline=None, database=None)
@given(texts=st.lists(st.text("ab \n#-=`>|.中。", max_size=300), min_size=2, max_size=2))
def test_splitting_loses_and_doubles_nothing(texts):
    with patch.object(splitting, "WINDOW_PASSAGES", 2):
        pieces = splitting.split("".join(texts), 30, splitting.split(texts[1], 30))
    assert "".join("".join(pieces).split()) == "".join("".join(texts).split())
    assert all(len(piece) <= 30 for piece in pieces)


@pytest.mark.parametrize("sentence", ["Sentence {} is here. ", "第{}句话在这里。"])
def test_passages_stay_as_they_are_when_text_is_added_and_moved(sentence):
    earlier = splitting.split("".join(map(sentence.format, range(300))), 100)[:-1]
    moved = [sentence.format("new"), earlier[-1], *earlier[:-1]]
    joint = " " if sentence.isascii() else ""
    assert splitting.split(joint.join(moved), 100, earlier) == [each.strip() for each in moved]


def test_a_hit_in_a_pdf_knows_its_page_and_one_in_a_document_its_title(user):
    manual = Article.objects.create(title="Manual", file=ContentFile(pdf("Start", "", "Descale monthly"), "a.pdf"))
    terms = Article.objects.create(title="Terms", file=ContentFile(docx("Warranty for two years"), "b.docx"))
    knowledge = make_knowledge(get_url=lambda self, row: f"/media/{row.file.name}" if row == manual else "javascript:1")
    knowledge.update_index()
    (hit,) = knowledge.search("descale", user=user)
    assert (hit.label, hit.url, hit.text) == ("Manual › page 3", "/media/library/a.pdf#page=3", "Descale monthly")
    (hit,) = knowledge.search("warranty", user=user)
    assert (hit.instance, hit.title, hit.url) == (terms, "Terms", "")
    assert len(passages()) == 3


def test_a_file_that_cannot_be_read_fails_only_itself():
    Article.objects.create(text="Still here", file=ContentFile(b"%PDF-1.4 and no more", "broken.bin"))
    Article.objects.create(text="And here", file="library/missing.txt")
    make_knowledge().update_index()
    assert passages() == ["Still here", "And here"]
    first, second = Document.objects.order_by("pk")
    assert "broken.bin" in first.error
    assert "FileNotFoundError" in second.error


def test_a_file_over_the_limit_is_not_opened(tmp_path):
    with (tmp_path / "film.txt").open("wb") as file:
        file.truncate(51 * 2**20)
    Article.objects.create(text="A film", file="film.txt")
    with patch.object(FileSystemStorage, "open") as opened:
        make_knowledge().update_index()
    assert (passages(), opened.called) == (["A film"], False)
    assert "limit of 50 MiB" in Document.objects.get().error


def test_a_file_is_read_again_only_when_it_is_replaced(tmp_path):
    Article.objects.create(file=ContentFile(b"First", "a.txt"))
    knowledge = make_knowledge()
    knowledge.update_index()
    with patch.object(FileSystemStorage, "open") as opened:
        knowledge.update_index()
    assert not opened.called
    (tmp_path / "library/a.txt").write_text("The second")
    scan()
    assert passages() == ["The second"]


def test_passages_stay_while_the_storage_is_away():
    Article.objects.create(file=ContentFile(b"First", "a.txt"))
    knowledge = make_knowledge()
    knowledge.update_index()
    before = passages("pk", "text")
    with patch.multiple(FileSystemStorage, open=(away := lambda *args: 1 / 0), size=away):
        knowledge.update_index()
    assert Document.objects.get().error
    scan()
    assert (passages("pk", "text"), Document.objects.get().error) == (before, "")


def test_fields_reach_through_relations_without_a_query_for_each_row(django_assert_max_num_queries):
    shelves = Shelf.objects.bulk_create(Shelf(name=f"Shelf {number}") for number in range(60))
    Article.objects.bulk_create(Article(title="A", text=f"Text {each.name}", shelf=each) for each in shelves)
    everything = {"model": Shelf, "get_queryset": lambda self, user: Shelf.objects.all()}
    knowledge = make_knowledge(fields=["name", "articles__text", "articles__shelf__name"], **everything)
    with django_assert_max_num_queries(40):
        knowledge.update_index()
    assert passages()[0] == "Text Shelf 0\n\nShelf 0"


def test_a_row_whose_code_raises_fails_alone_and_loses_its_old_text():
    bad, good = Memo.objects.create(text="Bad"), Memo.objects.create(text="Good")
    everything = {"model": Memo, "fields": ["text"], "get_queryset": lambda self, user: Memo.objects.all()}
    make_knowledge(**everything).update_index()
    make_knowledge(get_language=lambda self, row: 1 / 0 if row == bad else "en", **everything).update_index()
    assert passages() == [good.text]
