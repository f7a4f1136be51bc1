import re
from html import unescape

from django.db import connection
from django.test.utils import CaptureQueriesContext

from agentenkit import actions, testing
from agentenkit.actions import Upload
from agentenkit.feed.entries import PAGE_MESSAGES
from agentenkit.models import Message, Run, Step
from agentenkit.transitions import steps
from agentenkit.transitions.change import lock_thread
from tests.agents.console import Clerk
from tests.support.console import talk, url
from tests.support.models import call, script

MARKUP = "<img src=x onerror=alert(1)>"


def timeline(console, run):
    return [item for item, _name in console.get(url("run_change", run.pk)).context["timeline"]]


def live_url(response):
    return unescape(re.search(r'data-live="([^"]+)"', response.text)[1])


def test_a_run_s_timeline_has_every_step_in_order(console, user, configure, settings):
    model = settings.AGENTENKIT["MODELS"]["default"] | {"PRICES": {"INPUT": 1000, "OUTPUT": 1000}}
    configure(MODELS={"default": model}, RETRY_SECONDS=0.001)
    delegate = call("console-assistant", task=script(call("look_up", query="rent"), "It is 5"))
    run = talk(user, {"fault": 500, "times": 1, **delegate}, call("pay", note="rent"), "Paid")
    actions.respond(user, run.calls.get(name="pay").pk, approved=True)
    testing.finish(run)

    items = timeline(console, run)
    shown = [(each.label, each.name, each.attempt, each.run.depth) for each in items if each.label != "Run"]
    assert list(dict.fromkeys(shown)) == [
        ("Model call", "openai-chat:mock", 1, 0),
        ("Model call", "openai-chat:mock", 2, 0),
        ("Tool call", "console-assistant", 1, 0),
        ("Wait: Subagent", "console-assistant", 1, 0),
        ("Subagent", "console-assistant", 1, 1),
        ("Model call", "openai-chat:mock", 1, 1),
        ("Tool call", "look_up", 1, 1),
        ("Tool call", "pay", 1, 0),
        ("Wait: Approval", "pay", 1, 0),
    ]
    failed, first, *_, last = [each for each in items if each.label == "Model call"]
    assert "500" in dict(failed.contents)["Came back: error"]
    assert "console-assistant" in dict(first.contents)["Came back: calls"]
    assert dict(first.contents)["Sent: new message"].startswith("@mock")
    assert dict(last.contents)["Sent: instructions"] == "You are a clerk."
    assert dict(last.contents)["Came back: text"] == "Paid"
    step = run.steps.latest("seq")
    assert last.duration
    assert last.tokens.startswith(f"{step.input_tokens} in")
    assert last.cost == f"{step.cost_micros / 1e6:.4f} USD"
    wait = next(each for each in items if each.label == "Wait: Approval")
    assert wait.duration
    assert "Accepted" in wait.state

    child = Run.objects.get(root=run)
    assert {each.run for each in timeline(console, child)} == {child}


def test_a_run_s_page_makes_as_many_queries_for_many_steps_as_for_few(console, user):
    def queries_for(count):
        run = talk(user, {**call("look_up", query="a"), "repeat": count}, "Done")
        with CaptureQueriesContext(connection) as queries:
            console.get(url("run_change", run.pk))
        return len(queries)

    assert queries_for(1) == queries_for(6)


def test_a_page_is_sent_again_only_as_far_as_it_changed(console):
    run = Clerk.enqueue("Hi")
    live = live_url(console.get(url("run_change", run.pk)))
    assert console.get(live).status_code == 204

    with lock_thread(run.thread_id) as change:
        steps.begin(change, Step(run=run, agent=run.agent, model="any"), streams=True)
    changed = console.get(live)
    assert "Model call" in changed.text

    run.steps.update(draft_text="Half a sent")
    streamed = console.get(live_url(changed)).text
    assert "Half a sent" in streamed
    assert "Timeline" not in streamed


def test_an_earlier_run_s_transcript_ends_with_that_run(console, user):
    first = talk(user, "One")
    talk(user, "Two", thread_id=first.thread_id)
    lines = console.get(url("run_change", first.pk)).context["lines"]
    assert [line.entry.text for line in lines[1:]] == ["One"]


def test_operators_see_superseded_messages_and_private_results(console, user):
    run = talk(user, call("look_up", query="rent"), "Done")
    asked = Message.objects.get(role="user")
    talk(user, "Again", thread_id=run.thread_id, edit_message_id=asked.pk)

    page = console.get(url("thread_change", run.thread_id)).text
    assert page.count("Superseded") == 3
    assert "private rent" in page


def test_older_messages_are_a_link_away(console):
    thread = Clerk.enqueue("The very first").thread
    Message.objects.bulk_create(Message(thread=thread, seq=10 + n, role="user", text="x") for n in range(PAGE_MESSAGES))
    type(thread).objects.update(seq=100, title="")

    newest = console.get(url("thread_change", thread.pk))
    assert "The very first" not in newest.text
    assert "The very first" in console.get(newest.request["PATH_INFO"], {"before": newest.context["older"]}).text


def test_what_users_models_and_tools_wrote_stays_text(console, user):
    files = [Upload(MARKUP, b"<script>alert(1)</script>")]
    run = talk(
        user,
        call("break_down", why=MARKUP),
        {"text": MARKUP, **call("inquire", question=MARKUP)},
        said=MARKUP,
        uploads=files,
    )
    pages = [url("thread_changelist"), url("thread_change", run.thread_id), url("run_change", run.pk)]
    pages += [url("toolcall_change", each.pk) for each in run.calls.all()]
    pages += [url("thread_redact", run.thread_id, each.pk) for each in run.messages.exclude(text="")]
    for page in pages:
        text = console.get(page).text
        assert "&lt;img" in text, page
        assert "<img src=x" not in text, page

    file = console.get(url("thread_file", run.thread_id, run.thread.attachments.get().pk))
    assert file.content == files[0].data
    assert file["Content-Type"] == "application/octet-stream"
    assert file["Content-Disposition"].startswith("attachment")


def test_the_audit_record_shows_who_asked_who_decided_and_both_arguments(console, user):
    run = talk(user, call("pay", note="rent"), "Done")
    actions.respond(user, run.calls.get().pk, approved=True, arguments={"note": "water"})

    rows = list(console.get(url("auditrecord_changelist"), {"q": user.username}).context["cl"].result_list)
    assert [row.action for row in rows] == ["approved", "edited", "requested"]
    page = console.get(url("auditrecord_change", rows[0].pk)).context
    assert dict(page["facts"]).items() >= {"Actor": user.username, "Requester": user.username, "Target": "pay"}.items()
    assert "rent" in dict(page["contents"])["Arguments before"]
    assert "water" in dict(page["contents"])["Arguments after"]

    key = user.pk
    user.delete()
    assert f"Deleted user {key}" in console.get(url("auditrecord_change", rows[0].pk)).text
