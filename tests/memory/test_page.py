import pytest
from django.test import Client
from django.urls import reverse

from agentenkit.models import Memory
from tests.support.users import client_for, make_user

PAGE = "/chat/memories/"


def remembered(user, *texts, scope=""):
    return [Memory.objects.create(user=user, text=text, scope=scope) for text in texts]


def test_people_see_and_delete_only_their_own(user):
    [theirs], client = remembered(make_user(), "Likes coffee"), client_for(user)
    remembered(user, "Likes tea")
    remembered(user, "Works at Acme", scope="acme")
    page = client.get(PAGE).text
    assert ("Likes tea" in page, "Works at Acme" in page, "Likes coffee" in page) == (True, True, False)
    for other in (client, Client()):
        other.post(reverse("agentenkit:forget_memory", args=[theirs.pk]))
        other.post(reverse("agentenkit:forget_memories"))
    assert list(Memory.objects.all()) == [theirs]
    assert "Log in to see" in Client().get(PAGE).text


def test_deleting_takes_a_post_with_a_csrf_token(user):
    [kept], client = remembered(user, "Likes tea"), Client(enforce_csrf_checks=True)
    client.force_login(user)
    for url in (reverse("agentenkit:forget_memory", args=[kept.pk]), reverse("agentenkit:forget_memories")):
        assert (client.get(url).status_code, client.post(url).status_code) == (405, 403)
    assert Memory.objects.exists()


@pytest.mark.parametrize(("page", "rows"), [("", 50), ("2", 10), ("99", 10), ("x", 50)])
def test_a_long_list_has_pages(user, django_assert_max_num_queries, page, rows):
    Memory.objects.bulk_create(Memory(user=user, text=str(number)) for number in range(60))
    client = client_for(user)
    with django_assert_max_num_queries(4):
        assert client.get(PAGE, {"page": page}).text.count("<time") == rows


def test_in_a_browser_text_stays_text_and_is_deleted(live_site, browser, node_modules):
    user, markup = make_user(), "<img src=x onerror=alert(1)> " + "long" * 60
    remembered(user, "Likes green tea", "Lives in Köln", markup)
    page = browser.open(live_site, PAGE, user, viewport={"width": 360, "height": 700})
    assert page.locator("li p").all_text_contents() == [markup, "Lives in Köln", "Likes green tea"]
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.evaluate((node_modules / "axe-core/axe.min.js").read_text())
    assert [found["id"] for found in page.evaluate("axe.run()")["violations"]] == []
    page.locator("li", has_text="Köln").get_by_role("button", name="Delete").click()
    page.get_by_text("Köln").wait_for(state="detached")
    page.get_by_text("Delete all…").click()
    page.get_by_role("button", name="Delete 2 memories").click()
    page.get_by_text("Nothing is remembered about you.").wait_for()
    assert not Memory.objects.filter(user=user).exists()
