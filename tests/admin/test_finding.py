"""What an operator can find, and where the console's links lead."""

import re

import pytest
from django.contrib import admin
from django.contrib.admin.utils import get_deleted_objects

from agentenkit import actions
from agentenkit.actions import admin_search, data, moderation
from agentenkit.db.routers import on_primary
from agentenkit.models import AuditRecord, Message, Pause, Thread
from agentenkit.parts import Text
from tests.admin.test_lists import listed
from tests.agents.console import Caseworker, Clerk
from tests.support.console import READ, TENANTS, make_operator, talk, url
from tests.support.models import call
from tests.support.users import client_for, make_user
from tests.testapp.models import Effect

SAID = ["Your parcel was **delivered** on _Monday_.", "Eine Überraschung, ~~teuer~~: Straße", "Ein U\u0308bel, 100%"]


def thread_with(user, *texts):
    thread = Thread.objects.create(agent=Clerk.name, user=user)
    for seq, text in enumerate(texts):
        Message.of([Text(text)], thread=thread, seq=seq, role="assistant").save()
    return thread


def test_search_finds_words_across_markdown_apart_and_in_any_case(console, user):
    thread = thread_with(user, *SAID, "It is **un**paid.")
    thread_with(user, "Nothing was sent, not 100")
    terms = ["was delivered", "delivered on Monday.", "monday parcel", "was **delivered**", "parcel überraschung"]
    for term in [*terms, "überraschung", "ÜBERRASCHUNG", "u\u0308berraschung", "teuer", "straße"]:
        assert actions.list_threads(user, search=term)[0] == [thread], term
        assert listed(console, "thread", q=term) == {thread}, term
    for term in ["unpaid", "übel", "%", "rasch"]:
        assert actions.list_threads(user, search=term)[0] == [thread], term
    for term in ["delivered sent", "p.rcel", "(", "[a-z]+ \\"]:
        assert actions.list_threads(user, search=term)[0] == [], term
        assert listed(console, "thread", q=term) == set(), term


def test_words_in_different_messages_are_found_beside_a_common_one(console, user, monkeypatch):
    monkeypatch.setattr(admin_search, "MAX_MESSAGES", 2)
    threads = [thread_with(user, "A common greeting", word) for word in ("one", "two", "three", "rare")]
    assert listed(console, "thread", q="greeting rare") == {threads[-1]}
    assert "More than 2" not in console.get(url("thread_changelist"), {"q": "greeting rare"}).text


def test_names_titles_and_arguments_are_found_in_any_case(console):
    user = make_user(username="Özlem", first_name="Änne", last_name="Berg")
    run = talk(user, call("pay", note='Eine "Überraschung"'))
    Thread.objects.update(title="Ärger mit der Post")
    assert listed(console, "run", login="özlem") == listed(console, "run", q="berg änne") == {run}
    assert listed(console, "thread", q="post ärger") == {run.thread}
    assert (
        listed(console, "toolcall", q="überraschung eine")
        == listed(console, "toolcall", q="özlem")
        == {*run.calls.all()}
    )


def test_each_short_id_is_found_in_each_list_but_not_by_another_tenant(console, user, configure):
    run = talk(user, call("pay", note="rent"))
    talk(user, call("pay", note="rent"))
    made = run.calls.get()
    rows = {"thread": run.thread, "run": run, "toolcall": made, "auditrecord": AuditRecord.objects.get(run_id=run.pk)}
    for model, row in rows.items():
        for pk in (run.thread_id, run.pk, made.pk):
            assert listed(console, model, q=str(pk)[:8].upper()) == {row}

    configure(POLICY=TENANTS)
    other = client_for(make_operator(last_name="south"))
    for model in rows:
        assert listed(other, model, q=str(run.pk)[:8]) == listed(other, model, q=user.username) == set()


def test_audit_records_name_their_user_and_tool_and_link_only_to_what_exists(console, operator):
    user = make_user(first_name="Ada", last_name="Lovelace")
    run = talk(user, call("pay_much", amount=5))
    moderation.set_paused(operator, "tool", "pay_much", True)
    moderation.set_locked(operator, run.thread_id, True)
    list(data.export_user(user, "json", operator=operator))
    blind = client_for(make_operator(without=[READ]))

    def found(term):
        return {record.action for record in listed(blind, "auditrecord", q=term)}

    assert found("ada lovelace") == found(user.username) == {"requested", "locked", "exported"}
    assert found("Pay much") == {"requested", "paused"}
    data.delete_thread(operator, run.thread_id)
    assert found("ada") >= {"locked", "deleted"}
    pages = [url("auditrecord_changelist"), *(url("auditrecord_change", each.pk) for each in AuditRecord.objects.all())]
    html = "".join(console.get(page).text for page in pages)
    assert f"user:{user.pk}<" not in html
    assert f"{str(run.thread_id)[:8]} (deleted)" in html
    assert not re.search(f"href=.*({run.pk}|{run.thread_id})", html)


@pytest.mark.parametrize("model", ["run", "toolcall", "auditrecord"])
def test_no_link_leads_to_a_page_that_the_operator_may_not_open(user, model):
    talk(user, call("pay", note="rent"))
    client = client_for(make_user(f"agentenkit.view_{model}", READ, is_staff=True))
    (row,) = listed(client, model)
    html = client.get(url(f"{model}_changelist")).text + client.get(url(f"{model}_change", row.pk)).text
    assert set(re.findall(r'href="/admin/agentenkit/(\w+)/[^"]+/change/', html)) == {model}


def test_a_failed_run_and_its_retry_link_to_each_other(console):
    first = Clerk.enqueue("Hi")
    first.stop()
    second = first.retry()
    second.stop()
    third = second.retry()

    facts = dict(console.get(url("run_change", second.pk)).context["facts"])
    assert url("run_change", first.pk) in facts["Retry of"]
    assert url("run_change", third.pk) in facts["Retried as"]
    assert console.get(url("run_changelist")).text.count(">Retried</a>") == 3, "Two rows, and the filter."


def test_only_a_tool_that_exists_can_be_paused_and_the_overview_says_so(console, user):
    def pause(name):
        return console.post(url("catalogue_pause"), {"kind": "tool", "name": name}, follow=True).text

    assert "Did you mean “look_up”?" in pause("lookup")
    assert "no agent or tool" in pause("from_a_server")
    talk(user, "Hello").steps.update(request={"tools": ["from_a_server", "other"]})
    for name in ["from_a", "FROM_A_SERVER", "from_a_server", "look_up", "console-assistant"]:
        pause(name)
    assert set(Pause.objects.values_list("name", flat=True)) == {"from_a_server", "look_up", "console-assistant"}
    assert "<strong>look_up</strong>" in console.get(url("overview_live")).text


@on_primary()
def test_deleting_a_subject_or_a_user_lists_each_thread_and_nothing_inside_it(rf, operator, user):
    case, other = Effect.objects.create(name="case"), Effect.objects.create(name="other")
    about = Caseworker.enqueue("Hi", subject=case, user=user).thread
    Caseworker.enqueue("Hi", subject=other)
    talk(user, call("look_up", query="a"), "Done")
    request = rf.get("/")
    request.user = operator

    (_case, threads), counts, *_rest = get_deleted_objects([case], request, admin.site)
    assert counts == {"effects": 1, "threads": 1}
    assert url("thread_change", about.pk) in threads[0]
    assert get_deleted_objects([user], request, admin.site)[1] == {"users": 1, "threads": 2}


def test_a_thread_s_subject_is_named_and_linked_only_for_whoever_may_open_it(console, user):
    thread = Thread.objects.create(agent=Clerk.name, subject=f"auth.user:{user.pk}")
    link, allowed = f'/auth/user/{user.pk}/change/">{user.username}<', client_for(make_operator("auth.view_user"))
    assert link in allowed.get(url("thread_change", thread.pk)).text
    assert user.username not in console.get(url("thread_change", thread.pk)).text


def test_a_poll_leaves_a_message_for_the_page_that_it_is_meant_for(console):
    console.post(url("catalogue_pause"), {"kind": "tool", "name": "pay"})
    console.get(url("run_states"), headers={"Agentenkit": "live"})
    assert "“pay” is paused." in console.get(url("catalogue_changelist")).text
