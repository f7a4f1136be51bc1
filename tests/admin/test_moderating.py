import json
from datetime import timedelta

import pytest

from agentenkit import actions, feed, testing
from agentenkit.errors import Refused
from agentenkit.models import AuditRecord, Pause, Run, Thread, ToolCall
from agentenkit.transitions import calls
from agentenkit.transitions.change import lock_thread
from tests.agents.cards import Address
from tests.agents.console import Clerk
from tests.support.cards import waiting
from tests.support.console import make_operator, talk, url
from tests.support.models import call, script
from tests.support.users import client_for
from tests.testapp.models import Effect


def audited(operator):
    return list(AuditRecord.objects.filter(actor=operator.pk).order_by("pk").values_list("action", flat=True))


def decide(console, call, *, approve, **fields):
    data = {"decision-seen": call.seq} | ({"decision-approve": ""} if approve else {})
    prefixes = {"answer": "", "seen": "decision-", "reason": "decision-"}
    data |= {prefixes.get(name, "argument-") + name: value for name, value in fields.items()}
    response = console.post(url("toolcall_answer", call.pk), data, follow=True)
    call.refresh_from_db()
    return response


def test_a_run_is_cancelled_from_its_page(console, operator):
    run = Clerk.enqueue("Hi")
    assert url("run_cancel", run.pk) in console.get(url("run_change", run.pk)).text
    assert console.get(url("run_cancel", run.pk)).status_code == 405

    assert "The run was cancelled." in console.post(url("run_cancel", run.pk), follow=True).text
    assert "had already ended" in console.post(url("run_cancel", run.pk), follow=True).text
    assert Run.objects.get().status == "CANCELLED"
    assert audited(operator) == ["cancelled"]


def test_runs_are_cancelled_in_bulk(console, operator, user):
    chosen, spared = [Clerk.enqueue("Hi"), talk(user, call("pay", note="a")), talk(user, "Done")], Clerk.enqueue("Hi")
    data = {"action": "cancel_runs", "_selected_action": [run.pk for run in chosen]}

    assert "2 runs were cancelled." in console.post(url("run_changelist"), data, follow=True).text
    states = [Run.objects.get(pk=run.pk).status for run in [*chosen, spared]]
    assert states == ["CANCELLED", "CANCELLED", "COMPLETED", "QUEUED"]
    assert audited(operator) == ["cancelled", "cancelled"]


def test_a_failed_run_is_retried_in_its_requester_s_name(console, operator, user):
    run = talk(user, {"text": "Done", "fault": 400, "times": 1})
    assert url("run_retry", run.pk) in console.get(url("run_change", run.pk)).text

    console.post(url("run_retry", run.pk))
    again = Thread.objects.get().run
    testing.finish(again)
    assert (again.text, again.user) == ("Done", user)
    assert "has moved on" in console.post(url("run_retry", run.pk), follow=True).text
    assert audited(operator) == ["retried"]


def test_an_approval_is_edited_and_an_invalid_edit_leaves_it_pending(user):
    operator = make_operator("testapp.approve_refund")
    run = talk(user, call("pay_much", amount=900), "Done")
    console, pending = client_for(operator), run.calls.get()

    for wrong, error in [("-5", "greater than 0"), ("lots", "Enter a whole number")]:
        page = decide(console, pending, approve=True, amount=wrong)
        assert error in page.text
        assert f'value="{wrong}"' in page.text
        assert pending.waits_for_person

    decide(console, pending, approve=True, amount="450")
    testing.finish(run)
    assert run.calls.get().result == "paid 450"
    assert audited(operator) == ["edited", "approved"]


def test_a_rejection_s_reason_reaches_the_model(console, user):
    run = talk(user, call("pay", note="rent"), "Done")
    decide(console, run.calls.get(), approve=False, reason="Not today")
    assert run.calls.get().result["reason"] == "Not today"
    assert not Effect.objects.exists()


def test_a_call_can_be_rejected_though_its_agent_s_hook_fails(console, user, monkeypatch):
    pending = talk(user, call("pay", note="rent"), "Done").calls.get()
    monkeypatch.setattr(Clerk, "get_tools", lambda *args: 1 / 0)
    assert "Reject" in console.get(url("toolcall_change", pending.pk)).text
    # An edit that cannot be read must not approve the old arguments.
    assert "no longer available" in decide(console, pending, approve=True, note="water").text
    decide(console, pending, approve=False)
    assert pending.status == "denied"


def test_a_card_that_changed_is_not_approved_unseen(console, user):
    pending = talk(user, call("pay", note="rent"), "Done").calls.get()
    page = decide(console, pending, approve=True, seen=pending.seq - 1)
    assert "look again" in page.text
    assert page.context["answer"].form["seen"].value() == pending.seq
    assert pending.waits_for_person

    actions.respond(user, pending.pk, approved=False)
    assert "already been answered" in decide(console, pending, approve=True).text


def test_a_question_is_answered(console, user):
    pending = talk(user, call("inquire", question="Where to?"), "Done").calls.get()
    assert "required" in decide(console, pending, approve=True, answer="").text
    decide(console, pending, approve=True, answer="Home")
    assert pending.result == "Home"


@pytest.mark.parametrize(("approve", "status"), [(True, "ready"), (False, "unknown")])
def test_an_interrupted_call_is_repeated_or_not(console, user, approve, status):
    pending = talk(user, call("inquire", question="Where to?"), "Done").calls.get()
    with lock_thread(pending.thread_id) as change:
        calls.wait(change, pending, ToolCall.Reason.INTERRUPTED, timedelta(hours=1))

    assert "Run it again" in console.get(url("toolcall_change", pending.pk)).text
    decide(console, pending, approve=approve)
    assert pending.status == status


def test_moderating_does_not_stand_in_for_an_approver_s_permission(console, user):
    pending = talk(user, call("pay_much", amount=900), "Done").calls.get()
    assert "decision-approve" not in console.get(url("toolcall_change", pending.pk)).text
    assert decide(console, pending, approve=True).status_code == 403

    decide(client_for(make_operator("testapp.approve_refund")), pending, approve=True)
    assert pending.status == "ready"


def test_a_locked_thread_takes_no_message_until_it_is_unlocked(console, operator, user):
    thread = talk(user, "Hello").thread
    follower = feed.Follower(user, thread.pk)
    follower.catch_up()

    console.post(url("thread_lock", thread.pk))
    console.post(url("thread_lock", thread.pk))
    assert follower.catch_up()[-1].thread.locked
    with pytest.raises(Refused, match="locked"):
        actions.send(user, "More", thread_id=thread.pk)

    console.post(url("thread_lock", thread.pk), {"unlock": ""})
    assert talk(user, "More", thread_id=thread.pk).text == "More"
    assert audited(operator) == ["locked", "unlocked"]


def test_a_human_reply_reaches_the_user_and_then_the_model(console, operator, user, mock_model):
    thread = talk(user, "Hello").thread
    follower = feed.Follower(user, thread.pk)
    follower.catch_up()

    console.post(url("thread_reply", thread.pk), {"text": "I am a person."})
    (entry,) = follower.catch_up()[0].entries
    assert (entry.role, entry.text) == ("operator", "I am a person.")
    assert audited(operator) == ["replied"]

    prompt = script("Good")
    testing.finish(actions.send(user, prompt, thread_id=thread.pk))
    assert "I am a person." in json.dumps(mock_model.requests(prompt)[0]["body"])


def test_a_reply_during_a_wait_does_not_disturb_the_run(console, user):
    run = talk(user, call("pay", note="rent"), "Done")
    console.post(url("thread_reply", run.thread_id), {"text": "Go ahead."})
    actions.respond(user, run.calls.get().pk, approved=True)
    testing.finish(run)
    assert (run.status, Effect.objects.count()) == ("COMPLETED", 1)


def test_a_refused_reply_keeps_what_was_typed(console, user, configure):
    thread = talk(user, "Hello").thread
    configure(MAX_PROMPT_CHARS=5)
    page = console.post(url("thread_reply", thread.pk), {"text": "Too long a reply"}).text
    assert "the limit is 5" in page
    assert "Too long a reply" in page


def test_a_message_is_redacted_after_a_confirmation(console, operator, user):
    run = talk(user, "Hello", said="swordfish")
    address = url("thread_redact", run.thread_id, run.messages.get(role="user").pk)
    assert address in console.get(url("thread_change", run.thread_id)).text
    assert "swordfish" in console.get(address).text

    assert "swordfish" not in console.post(address, follow=True).text
    assert "already been redacted" in console.post(address, follow=True).text
    assert audited(operator) == ["redacted"]


def test_an_agent_is_paused_for_the_whole_site(console, operator, user):
    switch = {"kind": "agent", "name": Clerk.name}
    assert f"Resume {Clerk.name}" in console.post(url("catalogue_pause"), switch, follow=True).text
    console.post(url("catalogue_pause"), switch)
    with pytest.raises(Refused, match="paused"):
        talk(user, "Hello")

    console.post(url("catalogue_pause"), switch | {"resume": ""})
    assert talk(user, "Hello").text == "Hello"
    assert audited(operator) == ["paused", "resumed"]


def test_a_paused_tool_does_not_run_even_if_it_is_approved(console, user):
    run = talk(user, call("pay", note="rent"), "Done")
    console.post(url("catalogue_pause"), {"kind": "tool", "name": "pay"})
    actions.respond(user, run.calls.get().pk, approved=True)
    testing.finish(run)
    assert not Effect.objects.exists()


@pytest.mark.parametrize("resume", [{}, {"resume": ""}])
@pytest.mark.parametrize(("kind", "name"), [("agent", "nobody"), ("tool", "a\x00"), ("tool", "x" * 200), ("", "pay")])
def test_only_what_can_exist_is_paused(console, kind, name, resume):
    response = console.post(url("catalogue_pause"), {"kind": kind, "name": name} | resume, follow=True)
    assert "no agent or tool of that name" in response.text
    assert not Pause.objects.exists()


def test_data_is_exported_deleted_and_erased(console, operator, user):
    first, second, _third = (talk(user, "Hello").thread for _ in range(3))
    assert console.get(url("thread_export", first.pk, "json")).json()["id"] == str(first.pk)
    assert "Hello" in console.get(url("thread_export", first.pk, "markdown")).text
    assert console.get(url("thread_export", first.pk, "xml")).status_code == 404
    assert len(console.get(url("thread_export_user", first.pk, "json")).json()["threads"]) == 3

    assert console.get(url("thread_delete", first.pk)).status_code == 200
    console.post(url("thread_delete", first.pk), {"post": "yes"})
    assert "2 threads are deleted" in console.get(url("thread_erase_user", second.pk)).text
    console.post(url("thread_erase_user", second.pk))
    assert not Thread.objects.exists()
    assert audited(operator) == ["exported", "exported", "exported", "deleted", "erased"]


def test_threads_are_deleted_in_bulk(console, operator):
    threads = [Clerk.enqueue("Hi").thread_id for _ in range(3)]
    console.post(
        url("thread_changelist"), {"action": "delete_selected", "_selected_action": threads[1:], "post": "yes"}
    )
    assert Thread.objects.get().pk == threads[0]
    assert audited(operator) == ["deleted", "deleted"]


def test_what_a_page_says_of_its_tool_stays_text(console, user):
    mark = "<img id=mark>"
    properties = {mark: {"description": mark, "title": mark, "enum": [mark]}, "x": {"description": mark}}
    tool = {"name": "highlight", "description": mark, "confirm": True, "parameters": {"properties": properties}}
    with testing.ScriptedModel(testing.call("highlight", **{mark: mark, "x": mark})):
        run = testing.finish(actions.send(user, mark, agent="pilot", page={"tab": "a", "tools": [tool]}))
    asked = testing.pending(run)
    shown = console.get(url("toolcall_change", asked.pk))
    refused = decide(console, asked, approve=True, x=mark)
    for page in [shown, refused, client_for(user).get("/chat/", {"thread": run.thread_id})]:
        assert 'helptext">&lt;img id=mark&gt;' in page.text
        assert "<img" not in page.text.lower()


def test_a_question_whose_form_is_broken_can_still_be_rejected(console, user, monkeypatch):
    asked = waiting(user, "inquire", kind="form")
    monkeypatch.setattr(Address, "__init__", lambda self: None)
    assert "Reject" in console.get(url("toolcall_change", asked.pk)).text
    decide(console, asked, approve=True)
    assert ToolCall.objects.get().waits_for_person
    decide(console, asked, approve=False)
    assert not ToolCall.objects.get().waits_for_person


def test_a_cancel_that_the_worker_has_not_seen_does_not_read_as_done(console):
    one, other, queued = (Clerk.enqueue("Hi") for _ in range(3))
    Run.objects.exclude(pk=queued.pk).update(status="RUNNING", worker="busy")
    page = console.post(url("run_cancel", one.pk), follow=True).text
    assert ("was asked to stop" in page, "was cancelled" in page) == (True, False)
    data = {"action": "cancel_runs", "_selected_action": [other.pk, queued.pk]}
    page = console.post(url("run_changelist"), data, follow=True).text
    assert "1 run was cancelled. 1 run was asked to stop." in page
    assert page.count(">Stopping<") == console.get(url("thread_changelist")).text.count(">Stopping<") == 2
