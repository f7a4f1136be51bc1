import asyncio
import re
import uuid
from copy import copy
from datetime import timedelta
from html import unescape

import pytest
from channels.routing import URLRouter
from channels.testing import WebsocketCommunicator
from django.contrib.auth.models import AnonymousUser
from django.db import connection
from django.template import RequestContext, Template
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from agentenkit import Agent, bus, feed, testing
from agentenkit.models import Message, ToolCall
from agentenkit.routing import websocket_urlpatterns
from agentenkit.testing import ScriptedModel
from agentenkit.ui import inbox
from agentenkit.ui.views import inbox_page
from tests.agents.cards import APPROVE, Clerk
from tests.support.cards import SCRIPTED, ByDomain, waiting
from tests.support.engine import agent_with
from tests.support.users import client_for, cookies_for, make_user
from tests.testapp.models import Effect

pytestmark = pytest.mark.django_db
INBOX, LIVE = "/chat/inbox/", "/chat/agentenkit/inbox/"


@pytest.fixture
def manager():
    return make_user(APPROVE)


class Narrowed(ByDomain):
    def inbox(self, user, calls):
        return calls.filter(thread__user__email__endswith="@" + user.email.partition("@")[2])


def listed(html):
    return re.findall('<article id="ak-([^"]+)"', html)


def copies(call, count, step=timedelta(0)):
    rows = [copy(call) for _ in range(count)]
    for number, row in enumerate(rows, 1):
        row.pk, row.created_at = uuid.uuid4(), call.created_at + step * number
    return ToolCall.objects.bulk_create(rows)


def pages(user):
    client, url = client_for(user), INBOX
    while url:
        html = client.get(url).text
        yield html
        url = (link := re.search('rel="next" href="([^"]+)"', html)) and unescape(link[1])


def test_an_approver_sees_what_they_need_and_no_more_of_the_thread(manager):
    customer, subject = make_user(first_name="<Sample>"), Effect.objects.create(name="order")
    desk = agent_with(Clerk, base=Agent)
    steps = ["Private answer", testing.call(Clerk.name, task="Repay"), testing.call("repay", key="k", amount=500)]
    with ScriptedModel(*steps):
        thread = desk.run("Private question", user=customer, subject=subject).thread
        call = testing.pending(desk.run("It came <broken>", user=customer, thread=thread))
    ToolCall.objects.update(created_at=timezone.now() - timedelta(hours=3))
    html = client_for(manager).get(INBOX).text
    wanted = [f"&lt;Sample&gt; ({customer.username})", "Cards clerk", str(subject), "their money back", ">500<"]
    assert [text for text in [*wanted, "It came &lt;broken&gt;", "Waiting for 3\xa0hours"] if text not in html] == []
    assert (listed(html), "Private" in html) == ([str(call.pk)], False)
    Message.objects.update(redacted=True)
    assert "It came" not in client_for(manager).get(INBOX).text


def test_it_lists_only_what_the_user_may_answer_now(user, manager):
    wanted = [waiting(user), waiting(user, "inquire", kind="text", to=APPROVE)]
    waiting(manager), waiting(user, amount=5), waiting(user).respond(manager)
    ToolCall.objects.filter(pk=waiting(user).pk).update(expires_at=timezone.now())
    assert listed(client_for(manager).get(INBOX).text) == [str(call.pk) for call in wanted]
    assert listed(client_for(manager).get(INBOX, {"call": wanted[1].pk}).text) == [str(wanted[1].pk)]
    assert listed(client_for(user).get(INBOX).text) == []


@pytest.mark.parametrize("step", [timedelta(0), timedelta(seconds=1)])
def test_its_pages_hold_each_call_once(user, manager, step, monkeypatch):
    monkeypatch.setattr(inbox, "MAX_CHECKED", 4)
    copies(waiting(user), 9, step)
    found = [pk for html in pages(manager) for pk in listed(html)]
    assert sorted(found) == sorted(str(pk) for pk in ToolCall.objects.values_list("pk", flat=True))


@pytest.mark.parametrize("start", ["x", "-1-1", "9" * 17 + "-" + "9" * 9, "9" * 5000])
def test_any_start_gives_a_page(manager, start):
    assert client_for(manager).get(INBOX, {"start": start}).status_code == 200


def test_ten_thousand_calls_cost_no_more_queries_than_two_hundred(user, manager, configure):
    configure(POLICY="tests.support.cards.ByDomain")
    call, clients = waiting(user), [client_for(manager), client_for(make_user(APPROVE, email="a@example.org"))]

    def cost(client):
        with CaptureQueriesContext(connection) as queries:
            shown = len(listed(client.get(INBOX).text))
        return shown, len(queries)

    copies(call, 199)
    few = [cost(client) for client in clients]
    copies(call, 9800)
    assert [cost(client) for client in clients] == few
    assert [(shown, queries < 150) for shown, queries in few] == [(20, True), (0, True)], few


@pytest.mark.parametrize(("policy", "count"), [("tests.support.cards.ByDomain", 2), (f"{__name__}.Narrowed", 1)])
def test_a_call_is_found_behind_those_of_other_tenants_which_stay_unseen(user, configure, policy, count):
    configure(POLICY=policy)
    others = copies(waiting(user), 120)
    own = waiting(make_user(email="b@example.org"))
    seen = list(pages(make_user(APPROVE, email="a@example.org")))
    assert (len(seen), listed("".join(seen))) == (count, [str(own.pk)])
    assert not any(str(call.pk) in "".join(seen) for call in others)


def test_a_poll_brings_html_only_after_a_change(user, manager):
    call, client = waiting(user), client_for(manager)
    first = client.get(LIVE, headers=SCRIPTED).text
    assert listed(first) == [str(call.pk)]
    call.respond(manager)
    version = re.search(r'data-version="(\w+)"', first)[1]
    second = client.get(LIVE, {"version": version}, headers=SCRIPTED).text
    assert "Nothing waits" in second
    version = re.search(r'data-version="(\w+)"', second)[1]
    assert "data-ak=inbox" not in client.get(LIVE, {"version": version}, headers=SCRIPTED).text


def test_the_count_for_a_hosts_navigation(user, manager, rf):
    def count(who):
        request = rf.get("/")
        request.user = who
        return Template("{% load agentenkit_inbox %}{% agent_inbox_count %}").render(RequestContext(request))

    call = waiting(user)
    assert [count(who) for who in (manager, user, AnonymousUser())] == ["1", "", ""]
    copies(call, 9)
    assert count(manager) == "9+"


def on_socket(user, scenario):
    cookie = "; ".join(f"{name}={value}" for name, value in cookies_for(user).items())
    headers = [(b"host", b"localhost"), (b"origin", b"http://localhost"), (b"cookie", cookie.encode())]

    async def run():
        socket = WebsocketCommunicator(URLRouter(websocket_urlpatterns), LIVE, headers)
        await socket.connect(30)

        async def until(text):
            frames = [await socket.receive_from(30)]
            async with asyncio.timeout(30):
                while text not in frames[-1]:
                    frames.append(await socket.receive_from(30))
            return frames

        try:
            await scenario(until)
        finally:
            await socket.disconnect(timeout=30)

    asyncio.run(run())


@pytest.mark.django_db(transaction=True)
def test_the_socket_repairs_a_lost_hint_and_notices_a_lost_permission(user, manager, monkeypatch):
    monkeypatch.setattr(inbox_page, "MAX_READ_SECONDS", 0.05)
    monkeypatch.setattr(inbox_page, "MIN_READ_SECONDS", 0)
    call = waiting(user)

    async def scenario(until):
        await until(str(call.pk))
        (unannounced,) = await feed.in_reader_thread(lambda: copies(call, 1))
        await until(str(unannounced.pk))
        await feed.in_reader_thread(manager.user_permissions.clear)
        await until("Nothing waits")

    on_socket(manager, scenario)


@pytest.mark.django_db(transaction=True)
def test_a_burst_of_hints_costs_the_socket_few_readings(user, manager, monkeypatch):
    monkeypatch.setattr(inbox_page, "MAX_READ_SECONDS", 600)
    call = waiting(user)

    async def scenario(until):
        await until(str(call.pk))
        for _ in range(200):
            bus.post(bus.Notice(str(uuid.uuid4()), 1, "", inbox=True), now=True)
            await asyncio.sleep(0.001)
        await feed.in_reader_thread(lambda: call.respond(manager, approved=False))
        assert len(await until("Nothing waits")) < 10

    on_socket(manager, scenario)
