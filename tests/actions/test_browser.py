"""The server's side of browser tools: all that a page sends is untrusted."""

import pytest

from agentenkit import Refused, actions
from agentenkit.actions import browser_tools
from agentenkit.testing import ScriptedModel, call, finish
from agentenkit.ui.views.browser_tools import call_json
from tests.support.users import client_for, make_user

pytestmark = pytest.mark.django_db(transaction=True)


def offer(tab="a", **tool):
    return {"tab": tab, "tools": [{"name": "highlight", **tool}]}


@pytest.fixture
def waiting(user):
    with ScriptedModel(call("highlight")):
        return finish(actions.send(user, "Hi", agent="pilot", page=offer())).calls.get()


@pytest.mark.parametrize(
    "page",
    [
        offer(name="a b"),
        offer(name="a\n"),
        offer(description="x" * 2001),
        offer(parameters={"type": "string"}),
        offer(parameters={"properties": []}),
        offer(parameters={"description": "x" * 70_000}),
        offer(timeout=0),
        offer(timeout=float("nan")),
        offer(tab=""),
        {"tab": "a", "tools": [{"name": f"tool{number}"} for number in range(65)]},
        {"tab": "a", "context": [{"value": "x" * 70_000}]},
        ["tools"],
    ],
)
def test_an_offer_that_is_malformed_or_too_large_is_refused(user, page):
    with pytest.raises(Refused, match="The page's tools"):
        actions.send(user, "Hi", agent="pilot", page=page)


def test_an_agent_may_take_only_the_tools_that_it_names_and_of_two_the_last(user):
    tools = [{"name": "other"}, {"name": "highlight"}, {"name": "highlight", "description": "Last"}]
    seen = []
    with ScriptedModel(lambda request: seen.extend(request.tools) or "Hi"):
        finish(actions.send(user, "Hi", agent="choosy", page={"tab": "a", "tools": tools}))
    assert [(tool.name, tool.description) for tool in seen] == [("highlight", "Last")]


def test_a_call_waits_thirty_seconds_by_default(waiting):
    assert 30 <= (waiting.expires_at - waiting.started_at).total_seconds() < 45


def test_one_tab_gets_the_call_and_one_result_counts(user, waiting):
    about = user, waiting.thread_id, waiting.pk
    browser_tools.claim(*about, "b")
    browser_tools.claim(*about, "b")
    for late in (browser_tools.claim, browser_tools.deliver):
        with pytest.raises(Refused, match="Another tab"):
            late(*about, "a")
    browser_tools.withdraw(user, waiting.thread_id, "a")
    browser_tools.deliver(*about, "b", result="first")
    with pytest.raises(Refused, match="no longer waits"):
        browser_tools.deliver(*about, "b", result="second")
    waiting.refresh_from_db()
    assert (waiting.status, waiting.result) == ("done", "first")


def test_another_tabs_offer_waits_until_the_senders_has_gone(user, waiting):
    thread = waiting.thread
    for holder in ("a", "b"):
        browser_tools.offer(user, thread.pk, offer("b"))
        thread.refresh_from_db()
        assert thread.page["tab"] == holder
        browser_tools.withdraw(user, thread.pk, "a")


def test_a_page_cannot_answer_an_approval_in_the_persons_place(user):
    with ScriptedModel(call("highlight")):
        asked = finish(actions.send(user, "Hi", agent="pilot", page=offer(confirm=True))).calls.get()
    with pytest.raises(Refused, match="no longer waits"):
        browser_tools.deliver(user, asked.thread_id, asked.pk, "a", result="done")


@pytest.mark.parametrize("view", ["browser/offer", "browser/claim", "browser/deliver", "browser/withdraw", "state"])
def test_the_views_refuse_strangers_and_nonsense(user, waiting, view):
    fields = {"thread": waiting.thread_id, "call": waiting.pk, "tab": "a", "page": '{"tab": "a"}', "state": "{}"}
    assert client_for(make_user()).post(f"/chat/{view}/", fields).status_code == 404
    assert client_for(user).post(f"/chat/{view}/", {"page": "{", "state": "[]"}).status_code in (400, 404)
    waiting.refresh_from_db()
    assert (waiting.status, waiting.wait) == ("waiting", {"offered_by": "a"})


def test_only_the_requesters_pages_are_asked_to_run_a_call(user, waiting):
    assert '"offeredBy":"a"' in call_json(waiting, waiting.thread, user)
    assert '"wait":null' in call_json(waiting, waiting.thread, make_user())
