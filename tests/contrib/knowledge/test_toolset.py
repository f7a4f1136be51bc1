"""`Knowledge` as an agent's tool, its checks, and its pages in the admin."""

import pytest

from agentenkit import Agent
from agentenkit.contrib.knowledge import Knowledge
from agentenkit.contrib.knowledge.checks import check_knowledge
from agentenkit.testing import ScriptedModel, call, say
from tests.contrib.knowledge.support import make_knowledge
from tests.contrib.library.models import Article
from tests.contrib.workshop.models import Slot
from tests.support.users import client_for, make_user

pytestmark = [pytest.mark.django_db, pytest.mark.once]

PAGE = "/admin/agentenkit_knowledge/index/"


def test_an_agent_searches_as_its_user(user):
    mine = Article.objects.create(title="Returns", text="# Cards\n\nRefunds take five days.", owner=user.username)
    Article.objects.create(title="Hidden", text="Refunds for staff.", owner="other")
    (handbook := make_knowledge()).update_index()

    class Librarian(Agent):
        name = "librarian"
        access = "users"
        tools = [handbook, make_knowledge("other-notes")]

    with ScriptedModel(call("search_handbook", query="refund"), say("Five days [1].")):
        run = Librarian.run("How long?", user=user)
    assert [(each["title"], each["url"]) for each in run.calls.get().sources] == [
        ("Returns › Cards", mine.get_absolute_url())
    ]


async def later(self, user):
    pass


@pytest.mark.parametrize(
    ("attributes", "number"),
    [
        ({"name": "two words"}, 301),
        ({"get_queryset": Knowledge.get_queryset}, 302),
        ({"model": "library.Article"}, 302),
        ({"model": Slot}, 302),
        ({"fields": "text"}, 303),
        ({"fields": ["shelf__title"]}, 303),
        ({"formats": {"text": "rst"}}, 303),
        ({"passage_chars": 0}, 304),
        ({"get_queryset": later}, 304),
        ({"__init__": lambda self, shelf: None}, 304),
        ({"embedder": "unknown"}, 305),
    ],
)
def test_a_mistake_fails_the_checks(attributes, number):
    base = type(make_knowledge("fine", fields=["title", "shelf__name", "get_absolute_url"]))
    type("Wrong", (base,), {"name": "wrong", **attributes})
    assert [error.id for error in check_knowledge()] == [f"agentenkit.E{number}"]


def test_two_classes_cannot_share_a_name():
    make_knowledge(), make_knowledge()
    assert [error.id for error in check_knowledge()] == ["agentenkit.E301"]


def test_the_admin_shows_the_state_and_only_what_the_viewer_may_find(settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path
    viewer = make_user("agentenkit_knowledge.view_index", is_staff=True)
    Article.objects.create(title="Returns", text="Refunds & <such>")
    Article.objects.create(title="Manual", file="gone.pdf")
    Article.objects.create(title="Hidden", text="Refunds", file="hidden.pdf", owner="other")
    make_knowledge().update_index()
    Article.objects.create(title="New")
    make_knowledge("broken", get_indexed_queryset=lambda self: 1 / 0)
    client = client_for(viewer)
    assert f'href="{PAGE}"' in client.get("/admin/").text
    listed = client.get(PAGE)
    assert listed.context["statuses"][0].counts == [1, 1, 2, 0, 3, 0]
    assert "ZeroDivisionError" in listed.text
    page = client.get(f"{PAGE}handbook/", {"q": "refund\0"}).text
    assert "Refunds &amp; &lt;such&gt;" in page
    assert "gone.pdf" in page
    assert "Hidden" not in page
    assert "hidden.pdf" not in page
    assert client.get(f"{PAGE}unknown/").status_code == 404
    assert client_for(make_user(is_staff=True)).get(f"{PAGE}handbook/").status_code == 403
