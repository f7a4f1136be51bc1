"""The views with which a page recovers from an ended session or a pause."""

import pytest

from agentenkit.models import Pause, Thread
from agentenkit.ui.views.http import user_tag
from tests.support.users import client_for, make_user

pytestmark = [pytest.mark.django_db, pytest.mark.once]


def test_another_users_page_sends_nothing_and_follows_nothing(user):
    client, tag = client_for(user), user_tag(make_user())
    headers = {"Agentenkit": "en", "Agentenkit-User": tag}
    response = client.post("/chat/send/", {"agent": "helper", "prompt": "Hello"}, headers=headers)
    assert (response.status_code, response["Agentenkit"]) == (403, "logged_out")
    assert not Thread.objects.exists()
    for path in ("/chat/agentenkit/live/", "/chat/agentenkit/inbox/"):
        assert b"ACCESS_LOST" in client.get(path, {"user": tag}, headers={"Agentenkit": "en"}).content


@pytest.mark.parametrize(("given", "kept"), [("/orders/", "/orders/"), ("https://elsewhere.example/", "/chat/")])
def test_a_login_leads_back_only_to_this_site(client, given, kept):
    assert client.get("/chat/login/", {"next": given}).url == f"/accounts/login/?next={kept}"


def test_only_those_who_may_use_an_agent_learn_whether_it_is_paused(user):
    Pause.objects.create(kind=Pause.Kind.AGENT, name="helper")
    thread = Thread.objects.create(user=user, agent="helper")
    for query in ({"agent": "helper", "about": ""}, {"thread": thread.pk}):
        assert client_for(user).get("/chat/paused/", query).content == b"paused"
        assert client_for(None).get("/chat/paused/", query).status_code in (403, 404)
