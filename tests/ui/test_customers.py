"""Tools' labels, and who is sent tokens and cost."""

import re
from html import unescape

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils import translation
from django.utils.translation import gettext_lazy

from agentenkit import Agent, tool
from agentenkit.models import ToolCall
from tests.browser.chats import host
from tests.support.console import talk
from tests.support.models import call
from tests.support.users import client_for, make_user

# The admin's catalogue has this text.
LABEL, GERMAN = gettext_lazy("Recent actions"), "Neueste Aktionen"


@tool(label=LABEL, atomic=True, approval="testapp.approve_refund")
def search_kb() -> str:
    """Search."""
    return "found"


class Shelf:
    def list_tools(self, ctx):
        return [search_kb]


@pytest.mark.parametrize("declared", [search_kb, Shelf()], ids=["declared", "from a toolset"])
def test_a_label_names_the_tool_everywhere_in_the_reader_s_language(user, declared):
    class Labelled(Agent):
        name = "labelled"
        access = "users"
        tools = [declared]

    with translation.override("de"):
        run = talk(user, call("search_kb"), agent="labelled")
    made, client = run.calls.get(), client_for(user)

    page = client.get("/chat/", {"thread": run.thread_id}).text
    inbox = client_for(make_user("testapp.approve_refund")).get("/chat/inbox/").text
    letters = [render_to_string(f"agentenkit/mail/{name}.txt", {"call": made}) for name in ("subject", "body")]
    assert all("Recent actions" in text and "Search kb" not in text for text in [page, inbox, *letters])
    history = client.get("/api/agent/history", {"threadId": run.thread_id}).json()
    assert history["pendingInputs"][0]["toolLabel"] == history["activity"]["detail"] == "Recent actions"
    assert history["entries"][-1]["parts"][0]["toolLabel"] == "Recent actions"
    with translation.override("de"):
        assert made.label == GERMAN


def test_a_call_without_a_label_is_named_after_its_tool():
    assert ToolCall(agent="gone", name="search_kb").label == "Search kb"
    with pytest.raises(ImproperlyConfigured, match="label=5"):
        tool(search_kb.function, label=5)


def test_tokens_are_sent_to_staff_and_to_whom_the_tag_shows_them(user):
    def query_of(reader, option):
        page = client_for(reader).get(host(f'{{% agent_chat "console-clerk" {option} %}}')).text
        return unescape(re.search(r'data-query="([^"]*)"', page)[1])

    def sent(reader, query):
        client, thread = client_for(reader), talk(reader, "Hi").thread_id
        urls = [f"{reverse(f'agentenkit:{view}')}?{query}&thread={thread}" for view in ("open", "live")]
        return {" tokens" in client.get(url, headers={"Agentenkit": "en"}).text for url in urls}

    staff = make_user(is_staff=True)
    assert sent(user, query_of(user, "usage=True")) == sent(staff, query_of(staff, "")) == {True}
    assert sent(user, query_of(user, "")) == sent(staff, query_of(staff, "usage=False")) == {False}
    assert sent(user, query_of(staff, "usage=True")) == sent(user, query_of(user, "") + "&usage=ü") == {False}
