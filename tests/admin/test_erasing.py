"""What outlives a thread can still be exported and erased."""

from io import StringIO

import pytest
from django.contrib.auth.models import Permission
from django.core.management import call_command
from django.test.utils import isolate_apps

from agentenkit import Wait, actions, send_event, testing, tool
from agentenkit.actions import data, erasure
from agentenkit.models import AuditRecord, Memory, Thread
from agentenkit.testing import ScriptedModel, call
from tests.agents.console import Clerk
from tests.support.console import DELETE, READ, TENANTS, make_operator, places_of, url
from tests.support.engine import agent_with
from tests.support.users import client_for, make_user

SECRET = "swordfish"


def asked(user, note=SECRET, scope=""):
    with ScriptedModel(call("pay", note=note)):
        return Clerk.run("Pay", user=user, scope=scope)


def test_a_user_with_no_thread_is_exported_and_erased(console, user):
    actions.delete_thread(user, asked(user).thread_id)
    Memory.objects.create(user=user, text=SECRET)
    assert url("thread_user") in console.get(url("thread_changelist")).text
    page = console.get(url("thread_user"), {"login": user.username}).text
    export, erase = (f"{to}?user={user.pk}" for to in (url("thread_export_user", "json"), url("thread_erase_user")))
    assert (export in page, erase in page) == (True, True)
    assert console.get(export).text.count(SECRET) == 2

    assert client_for(make_operator(without=[READ])).get(export).status_code == 403
    assert client_for(make_operator(without=[DELETE])).post(erase).status_code == 403
    assert client_for(make_operator(without=[READ, DELETE])).get(url("thread_user")).status_code == 403
    question = console.get(erase).text
    assert (question.count(f"Erase the data of {user.username}?"), "0 threads" in question) == (3, False)
    assert places_of(SECRET)
    console.post(erase)
    assert places_of(SECRET) == set()


@pytest.mark.parametrize("key", ["", "x", "9" * 30, "\x00"])
def test_a_user_that_does_not_exist_is_not_found(console, key):
    assert console.get(url("thread_erase_user"), {"user": key}).status_code == 404
    assert console.get(url("thread_user"), {"login": key}).context["users"] == []


def test_a_tenant_s_operator_reaches_what_outlived_that_tenant_s_threads(user, configure):
    configure(POLICY=TENANTS)
    for scope in ("north", "south"):
        Clerk.enqueue("Someone else's", scope=scope)
        actions.delete_thread(user, asked(user, f"paid in the {scope}", scope).thread_id)
        Memory.objects.create(user=user, scope=scope, text=f"learnt in the {scope}")
    north, east = (client_for(make_operator(last_name=scope)) for scope in ("north", "east"))
    export = url("thread_export_user", "json") + f"?user={user.pk}"
    assert east.get(export).status_code == 404
    assert east.get(url("thread_user"), {"login": user.username}).context["users"] == []

    text = north.get(export).text
    assert (text.count("in the north"), text.count("south")) == (2, 0)
    north.post(url("thread_erase_user") + f"?user={user.pk}")
    assert (places_of("in the north"), places_of("in the south")) == (set(), {"AuditRecord.content", "Memory.text"})


@pytest.mark.parametrize("across", ["0", "1"])
def test_an_operator_removes_a_deleted_thread_s_arguments_from_the_audit_log(console, user, across):
    actions.delete_thread(user, asked(user).thread_id)
    actions.delete_thread(user, asked(user, "rent").thread_id)
    still_open = asked(user)
    address = url("auditrecord_changelist") + f"?q={SECRET}"
    keys = [row.pk for row in console.get(address).context["cl"].result_list]
    chosen = {"action": "clear_content", "select_across": across, "_selected_action": keys}

    client_for(make_operator(without=[DELETE])).post(address, chosen | {"confirmed": ""})
    assert console.post(address, chosen | {"index": 0}).context["count"] == 1
    console.post(address, chosen | {"confirmed": ""})
    requests = AuditRecord.objects.filter(action="requested").order_by("pk")
    assert [row.content.get("arguments") for row in requests] == [None, {"note": "rent"}, {"note": SECRET}]
    assert AuditRecord.objects.get(action="cleared").thread_id == requests[0].thread_id
    assert testing.pending(still_open)


def test_erasure_reaches_the_events_of_a_thread_deleted_through_a_proxy(user):
    with isolate_apps("tests.testapp"):

        class Chat(Thread):
            class Meta:
                proxy, app_label = True, "testapp"

    send_event("paid", data=SECRET)
    with ScriptedModel(call("settle"), "Ok"):
        agent_with(tool(lambda: Wait("paid"), name="settle")).run("Hi", user=user)
    Chat.objects.all().delete()
    data.erase_user(user)
    assert places_of(SECRET) == set()


@pytest.mark.parametrize("deleted", [False, True])
@pytest.mark.parametrize("by", ["code", "a tenant's operator", "deleting the user"])
def test_erasure_reaches_what_a_user_typed_on_another_s_card(user, configure, by, deleted):
    configure(POLICY=TENANTS)
    Clerk.enqueue("Someone else's", scope="north")
    moderator = make_operator(last_name="north")
    with ScriptedModel([call("pay", note="rent"), call("inquire", question="Which?")], "Ok"):
        run = Clerk.run("Pay", user=user, scope="north")
        actions.respond(moderator, testing.pending(run, "pay").pk, approved=False, reason=SECRET, operator=True)
        actions.respond(moderator, testing.pending(run).pk, approved=True, payload=SECRET, operator=True)
        testing.finish(run)
    Thread.objects.filter(pk=run.thread_id).update(summary=SECRET, summary_seq=run.messages.latest("seq").seq)
    if deleted:
        actions.delete_thread(user, run.thread_id)

    if by == "deleting the user":
        moderator.delete()
    else:
        data.erase_user(moderator, operator=None if by == "code" else make_operator(last_name="north"))
    assert places_of(SECRET) == set()
    assert AuditRecord.objects.get(action="rejected").content == {"before": {"note": "rent"}}
    assert deleted or run.calls.get(name="pay").result["status"] == "rejected"


def test_erasing_a_requester_leaves_the_audit_content_of_the_thread_s_owner(user):
    run, guest = asked(user, "rent"), make_user()
    run.stop()
    with ScriptedModel(call("pay", note=SECRET)):
        Clerk.run("Pay", user=guest, thread=run.thread)
    actions.delete_thread(user, run.thread_id)
    data.erase_user(guest)
    assert (places_of(SECRET), places_of("'rent'")) == (set(), {"AuditRecord.content"})


def test_erasure_reaches_what_is_audited_in_a_user_s_thread_just_before_it_is_deleted(user, monkeypatch):
    def remove_thread(thread, remove=erasure.remove_thread):
        AuditRecord.objects.create(action="requested", thread_id=thread.pk, content={"arguments": SECRET})
        remove(thread)

    asked(user)
    monkeypatch.setattr(erasure, "remove_thread", remove_thread)
    data.erase_user(user)
    assert places_of(SECRET) == set()


def test_an_export_has_no_summary_and_no_request_of_someone_else(user):
    theirs = Clerk.enqueue("Hi", user=user)
    theirs.stop()
    with ScriptedModel(call("pay", note="rent")):
        Clerk.run("Pay", user=make_user(), thread=theirs.thread)
    Thread.objects.update(summary=SECRET)
    for form in ("json", "markdown"):
        assert SECRET not in "".join([*data.export_user(user, form), *data.export_thread(theirs.thread_id, form)])
    assert "requested" not in "".join(data.export_user(user, "json"))


def test_pruning_deletes_threads_whose_subject_went_unnoticed(user, monkeypatch):
    monkeypatch.setattr("agentenkit.actions.cascades.connected_labels", {"auth.permission"})
    gone, kept = Permission.objects.all()[:2]
    threads = [Clerk.enqueue("Hi", subject=subject).thread for subject in (gone, kept, kept, kept)]
    for thread, subject in zip(threads[2:], ["renamed.model:1", "auth.permission:x"], strict=True):
        Thread.objects.filter(pk=thread.pk).update(subject=subject)
    gone.delete()
    out = StringIO()
    call_command("agentenkit_prune", "--days=90", "--dry-run", stdout=out)
    assert ("deleted subject: 1 to delete" in out.getvalue(), Thread.objects.count()) == (True, 4)
    call_command("agentenkit_prune", "--days=90", stdout=out)
    assert set(Thread.objects.all()) == set(threads[1:])
