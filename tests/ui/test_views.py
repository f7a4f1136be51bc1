import re
import uuid
from typing import get_args

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.handlers.base import BaseHandler
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agentenkit import Policy, actions, feed, testing, tool, web
from agentenkit.db.clock import database_time
from agentenkit.models import Attachment, Message, Thread, Worker
from agentenkit.parts import Text
from agentenkit.ui import fragments, renderer
from agentenkit.ui.fragments import Viewer
from agentenkit.urls import urlpatterns
from tests.browser.chats import host
from tests.support.engine import agent_with
from tests.support.models import call, script
from tests.support.users import client_for, make_user
from tests.testapp.models import Effect

pytestmark = pytest.mark.django_db

SCRIPTED = {"Agentenkit": "en"}


class EveryoneReads(Policy):
    def threads(self, user):
        return Thread.objects.all()


def talk(user, *steps, **options):
    return testing.finish(actions.send(user, script(*steps), **({"agent": "helper"} | options)))


def send(client, **fields):
    form = {"prompt": "Hello", "agent": "helper", "thread": uuid.uuid4(), "new": "1", **fields}
    return client.post("/chat/send/", form, headers=SCRIPTED)


def test_a_stranger_sees_and_changes_nothing(user):
    run = talk(user, call("pay_back", key="confidential", amount=5))
    fields = {"thread": run.thread_id, "call": testing.pending(run).pk, "prompt": "x", "title": "x", "new": "1"}
    fields["decision"] = "approve"
    for client in [client_for(make_user()), client_for(None)]:
        for action in ["send", "stop", "retry", "regenerate", "rename", "delete", "respond"]:
            assert client.post(f"/chat/{action}/", fields, headers=SCRIPTED).status_code == 404, action
        for path in ["", "open/", "older/", "threads/", "agentenkit/live/"]:
            assert "confidential" not in client.get(f"/chat/{path}", fields, headers=SCRIPTED).text, path
    assert "confidential" in client_for(user).get("/chat/", fields).text


def test_someone_who_may_only_read_gets_no_buttons_and_cannot_answer_a_card(user, configure):
    configure(POLICY=f"{__name__}.EveryoneReads")
    run, reader = talk(user, call("pay_back", key="k", amount=5)), client_for(make_user())
    page = reader.get("/chat/", {"thread": run.thread_id}).text
    assert "but not write in it" in page
    assert not re.search('Approve|Rename|data-ak-edit="[^"]', page)
    form = {"call": testing.pending(run).pk, "decision": "approve"}
    assert reader.post("/chat/respond/", form, headers=SCRIPTED).status_code == 403
    assert testing.pending(run)


def test_a_link_to_a_thread_leads_through_the_login(user):
    path = f"/chat/?thread={talk(user, 'Hi').thread_id}"
    assert client_for(None).get(path).url.startswith("/accounts/login/?next=/chat/%3Fthread")


def test_a_request_that_crosses_a_login_does_not_undo_it():
    client = client_for(None)
    client.cookies["sessionid"] = "the-key-from-before-the-login"
    for path in ["threads/", "agentenkit/live/"]:
        assert not client.get(f"/chat/{path}", {"thread": uuid.uuid4()}, headers=SCRIPTED).cookies


def test_forms_need_the_csrf_token(user):
    assert send(client_for(user, enforce_csrf_checks=True)).status_code == 403


@pytest.mark.parametrize("junk", ["", "x", "-1", "9" * 40, "²", "\x00", "0 0 0 0"])
def test_malformed_parameters_are_refused_or_ignored(user, junk):
    client, thread = client_for(user), talk(user, "Hi").thread_id
    for name in ["thread", "before", "after", "search", "cursor", "subject", "agent", "edit", "model", "seen", "call"]:
        fields = {"thread": thread, "prompt": "x", name: junk}
        for path in ["", "open/", "older/", "threads/", "agentenkit/live/"]:
            assert client.get(f"/chat/{path}", fields, headers=SCRIPTED).status_code < 500
        for action in ["respond", "send", "rename"]:
            assert client.post(f"/chat/{action}/", fields, headers=SCRIPTED).status_code < 500


def test_the_same_form_sent_twice_makes_one_turn(user):
    client, fields = client_for(user), {"thread": uuid.uuid4(), "clientMessageId": "one", "prompt": "a\r\nb"}
    assert [send(client, **fields).status_code for _ in range(2)] == [200, 200]
    assert [message.text for message in Message.objects.all()] == ["a\nb"]


def test_a_subject_cannot_be_forged(user):
    subject, client = Effect.objects.create(name="order"), client_for(user)
    token = web.sign_subject("helper", subject)
    assert send(client, subject="x" + token).status_code == 400
    assert send(client, subject=token).status_code == 200
    assert Thread.objects.get().subject == f"testapp.effect:{subject.pk}"


@pytest.mark.parametrize(
    ("tag", "cause"), [('"nobody"', "names the agent 'nobody'"), ('"helper" subject=misspelt', "model instance")]
)
def test_a_mistake_in_the_tag_names_its_cause(user, tag, cause):
    with pytest.raises(ImproperlyConfigured, match=cause):
        client_for(user).get(host("{% agent_chat " + tag + " %}"))


def test_the_tag_asks_a_visitor_to_log_in_and_a_mere_view_makes_no_session():
    assert "Log in to chat" in client_for(None).get(host('{% agent_chat "helper" %}')).text
    response = client_for(None).get(host('{% agent_chat "chat_greeter" %}'))
    assert "<agent-chat" in response.text
    assert "sessionid" not in response.cookies


def test_visitors_are_limited_by_address_and_cannot_upload(configure):
    configure(MAX_SENDS_PER_MINUTE=2)
    assert send(client_for(None), agent="chat_greeter", files=SimpleUploadedFile("a.txt", b"a")).status_code == 403
    responses = [send(client_for(None), agent="chat_greeter") for _ in range(3)]
    assert [response.status_code for response in responses] == [200, 200, 429]
    assert int(responses[-1]["Retry-After"]) > 0


def test_an_attachment_is_served_only_to_readers_and_cannot_run(user):
    client = client_for(user)
    send(client, files=SimpleUploadedFile('pa"ge.html', b"<script>alert(1)</script>", "text/html"))
    path = f"/chat/attachments/{Attachment.objects.get().pk}/"
    response = client.get(path)
    assert response.content == b"<script>alert(1)</script>"
    assert response["Content-Type"] == "text/plain; charset=utf-8"
    assert response["Content-Disposition"].startswith("attachment;")
    assert response["X-Content-Type-Options"] == "nosniff"
    assert "sandbox" in response["Content-Security-Policy"]
    assert "private" in response["Cache-Control"]
    assert [client_for(other).get(path).status_code for other in (make_user(), None)] == [404, 404]


def test_an_upload_past_a_limit_is_refused_whole(user, configure):
    configure(MAX_UPLOAD_BYTES=3, MAX_UPLOADS=2)
    client = client_for(user)
    assert "larger than" in send(client, files=SimpleUploadedFile("a.txt", b"abcd")).text
    assert "2 files at most" in send(client, files=[SimpleUploadedFile("a.txt", b"a") for _ in range(5)]).text
    assert not Thread.objects.exists()


def test_a_linked_file_is_a_link_that_the_browser_does_not_fetch(user):
    upload = actions.Upload("cat", url="https://far.example/cat.png", media_type="image/png")
    run = actions.send(user, "Look", agent="helper", uploads=[upload])
    page = client_for(user).get("/chat/", {"thread": run.thread_id}).text
    assert 'href="https://far.example/cat.png"' in page
    assert "<img" not in page


def test_no_view_runs_in_the_requests_transaction(monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    assert all(BaseHandler().make_view_atomic(each.callback) is each.callback for each in urlpatterns)


def test_the_page_works_under_a_hosts_unusual_settings(user, settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.contrib.auth.middleware.LoginRequiredMiddleware"]
    settings.USE_TZ, settings.USE_THOUSAND_SEPARATOR = False, True
    assert send(client_for(None), agent="chat_greeter").status_code == 200
    page = client_for(user).get("/chat/", {"thread": talk(user, "Hi").thread_id}).text
    assert re.search(r'data-started="\d{13}" data-ended="\d{13}"', page)
    assert 'data-max-bytes="10485760"' in page


def test_the_figures_show_tokens_cost_and_context_load(db):
    user = make_user(is_staff=True)
    thread = talk(user, "Hi").thread
    figures = {"input_tokens": 1200, "output_tokens": 34, "cost_micros": 12_345, "unpriced": False}
    Thread.objects.update(context_tokens=250, context_limit=1000, **figures)
    page = client_for(user).get("/chat/", {"thread": thread.pk}).text
    assert all(text in page for text in ["1,234 tokens", ">0.0123 USD", "25% of context"])


def test_the_status_line_says_queued_or_that_no_worker_is_running(user):
    client, query = client_for(user), {"thread": actions.send(user, "Hello", agent="helper").thread_id}
    assert '"ak-phase">No worker is running' in client.get("/chat/", query).text
    Worker.objects.create(name="busy", threads=1, busy=1, seen_at=database_time(0))
    assert '"ak-phase">Queued' in client.get("/chat/", query).text


def test_an_answer_cut_off_at_the_token_limit_is_marked(user):
    run = talk(user, "Half of")
    Message.objects.filter(role="assistant").update(ending=Message.Ending.TRUNCATED)
    assert "Cut off at the token limit" in client_for(user).get("/chat/", {"thread": run.thread_id}).text


def test_a_huge_result_is_shortened_and_a_call_of_any_name_gets_a_card(user):
    def dump() -> str:
        """Much."""
        return "x" * 500_000

    run = talk(user, call("dump"), call("../chat"), "Done", agent=agent_with(tool(dump)).name)
    page = client_for(user).get("/chat/", {"thread": run.thread_id}).text
    assert "and 480,000 more characters" in page
    assert page.count('class="ak-call"') == 2


def test_a_thread_of_5000_messages_costs_what_one_of_50_does():
    def costs(count):
        user = make_user()
        client, thread = client_for(user), Thread.objects.create(user=user, agent="helper", seq=10_000 + count)
        rows = [Message.of([Text("Some words")], thread=thread, seq=10_000 + n, role="user") for n in range(count)]
        Message.objects.bulk_create(rows)
        cursor = {"thread": thread.pk, "cursor": thread.seq}
        with CaptureQueriesContext(connection) as queries:
            page = client.get("/chat/", {"thread": thread.pk})
            send(client, thread=thread.pk)
            turn = client.get("/chat/agentenkit/live/", cursor, headers=SCRIPTED)
        return len(queries), len(page.content), len(turn.content)

    assert costs(5000) == costs(50)


def test_a_batch_renders_each_tool_card_once(user):
    run = talk(user, call("look_up", number=1), "Done")
    follower = feed.Follower(user, run.thread_id, feed.Cursor(0))
    html = renderer.PageRenderer(follower).render(follower.catch_up())
    assert '"TOOL_CALL"' in html
    assert '"TOOL_CALL_RESULT"' in html
    assert html.count('class="ak-call"') == html.count("ak-answer") == 1


def test_hx_swap_oob_has_only_values_that_htmx_defines():
    html = "".join(fragments.swap(how, "#x") for how in get_args(fragments.Swap)) + fragments.event("X")
    assert re.findall(r'hx-swap-oob="(\w+)', html + fragments.data(cursor=1)) == ["innerHTML", "delete"]


def test_more_text_needs_no_template_and_no_query(user, monkeypatch, django_assert_num_queries):
    follower = feed.Follower(user, talk(user, "Hi").thread_id)
    paint = renderer.PageRenderer(follower)
    paint.render(follower.catch_up())

    def delta(text):
        return [feed.Delta(feed.Entry("draft", "text", "assistant", text, "helper", "run"), text[-4:], follower.cursor)]

    paint.render(delta("One"))
    monkeypatch.delattr(Viewer, "render")
    with django_assert_num_queries(0):
        assert not paint.queries(*delta("One two"))
        assert "<p>One two</p>" in paint.render(delta("One two"))


def test_forms_need_the_csrf_token_without_the_middleware_too(user, settings):
    settings.MIDDLEWARE = [name for name in settings.MIDDLEWARE if "Csrf" not in name]
    client = client_for(user, enforce_csrf_checks=True)
    assert send(client).status_code == 403
    assert send(client, csrfmiddlewaretoken=client.get("/chat/").cookies["csrftoken"].value).status_code == 200


@pytest.mark.parametrize(("moment", "status"), [("9999-12-31T23:59:59-23:00", 400), ("2020-01-01T00:00:00-23:00", 200)])
def test_a_page_of_threads_from_an_odd_moment_is_no_error(user, moment, status):
    for path in ["/chat/threads/", "/api/threads"]:
        assert client_for(user).get(path, {"after": f"{moment}_{uuid.uuid4()}"}).status_code == status


def test_a_waiting_card_on_an_older_page_can_be_answered(user):
    run = talk(user, call("pay_back", key="k", amount=5))
    page = client_for(user).get("/chat/older/", {"thread": run.thread_id, "before": 1000}).text
    assert "Approve" in page
    assert "csrfmiddlewaretoken" in page


def test_a_field_with_too_many_json_values_is_refused(user):
    assert "values" in send(client_for(user), page=str([0] * 70_000)).text
