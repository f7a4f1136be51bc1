import base64
import json
import time
from datetime import timedelta
from html.parser import HTMLParser
from io import StringIO

import comrak
import pytest
from django.contrib.auth.models import Group
from django.core.management import CommandError, call_command
from django.db import connection
from django.db.models.signals import post_delete
from django.utils import timezone

from agentenkit import actions, send_event, signals
from agentenkit.actions import Upload, data, pruning
from agentenkit.models import Attachment, AuditRecord, Counter, Memory, Run, SentEvent, Thread, Worker
from agentenkit.worker import cleanup
from tests.agents.console import Caseworker, Clerk
from tests.support.console import TENANTS, make_operator, places_of, talk
from tests.support.models import call
from tests.support.users import client_for, make_user
from tests.testapp.models import Effect

pytestmark = pytest.mark.django_db(transaction=True)

SECRET = "swordfish"
HOSTILE = "````\n# Heading <img src=x> [link](http://x.test) ![i](http://x.test/i)\r```\n~~~\nZürich"


def command(*arguments):
    out = StringIO()
    call_command(*arguments, stdout=out)
    return out.getvalue()


def waiting_with_a_file(user, **options):
    run = talk(user, call("pay", note=SECRET), said=SECRET, uploads=[Upload("a.txt", SECRET.encode())], **options)
    return run, run.thread.attachments.get().file


@pytest.fixture
def ended():
    runs = []

    def note(run, **kwargs):
        runs.append((run.pk, run.status))

    signals.run_ended.connect(note)
    yield runs
    signals.run_ended.disconnect(note)


def test_a_thread_is_exported_whole_but_for_what_only_operators_see(user):
    steps = [call("look_up", query="rent"), call("break_down", why="x"), "Done"]
    run = talk(user, *steps, said=HOSTILE, uploads=[Upload("ü.txt", b"bytes")])
    Thread.objects.update(state={"public": "yes", "hidden": SECRET})

    text = command("agentenkit_export", "--thread", str(run.thread_id))
    export = json.loads(text)
    asked, looked, _broke, answered = export["messages"]
    assert asked["text"].startswith(HOSTILE)
    assert looked["toolCalls"][0].items() >= {"arguments": {"query": "rent"}, "result": "shown rent"}.items()
    assert answered["text"] == "Done"
    assert export["sharedState"] == {"public": "yes"}
    assert export["attachments"][0]["id"] == asked["files"][0]["attachment"]
    assert base64.b64decode(export["attachments"][0]["base64"]) == b"bytes"
    assert not [private for private in ("private rent", SECRET, "Traceback") if private in text]


def test_a_user_s_export_has_all_of_theirs_and_nothing_of_others(user, tmp_path):
    waiting_with_a_file(user)
    Memory.objects.create(user=user, text="Likes tea")
    Clerk.enqueue("Said elsewhere", user=user, thread=talk(make_user(), "Not theirs").thread)
    path = tmp_path / "export.json"

    command("agentenkit_export", "--user", user.username, "--output", str(path))
    export = json.loads(path.read_bytes())
    assert len(export["threads"]) == 1
    assert [each["text"] for each in export["memories"] + export["messagesInOtherThreads"]] == [
        "Likes tea",
        "Said elsewhere",
    ]
    assert export["audit"][0]["content"]["arguments"] == {"note": SECRET}
    assert "Not theirs" not in str(export)
    with pytest.raises(CommandError, match="exists"):
        command("agentenkit_export", "--user", user.username, "--output", str(path))


def test_text_stays_text_in_markdown(user):
    talk(user, call("look_up", query=HOSTILE), HOSTILE, said=HOSTILE, uploads=[Upload(HOSTILE, b"x")])
    Memory.objects.create(user=user, text=HOSTILE)
    outside_code, tags = [], set()

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attrs):
            tags.add(tag)

        def handle_data(self, text):
            outside_code.append("" if self.lasttag == "code" else text)

    markdown = command("agentenkit_export", "--user", user.username, "--format", "markdown")
    Reader().feed(comrak.render_markdown(markdown))
    # The file's name has lost its line breaks.
    assert (markdown.count(HOSTILE), Attachment.objects.get().name in markdown) == (3, True)
    assert tags == {"h1", "h2", "h3", "p", "pre", "code"}
    assert "Heading" not in "".join(outside_code)


def test_a_file_that_storage_lost_does_not_stop_an_export(user):
    run, file = waiting_with_a_file(user)
    file.storage.delete(file.name)
    assert json.loads("".join(data.export_thread(run.thread_id, "json")))["attachments"][0]["base64"] is None


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["agentenkit_export", "--user", "nobody"], "No user has the username 'nobody'"),
        (["agentenkit_export", "--thread", "0" * 32], "No thread has the id"),
        (["agentenkit_export", "--thread", "seven"], "invalid UUID"),
        (["agentenkit_erase", "--user", "nobody"], "No user"),
        (["agentenkit_prune"], "--days"),
        (["agentenkit_prune", "--days", "-1"], "--days must be"),
        (["agentenkit_prune", "--days", "1", "--batch-size", "0"], "--batch-size must be"),
    ],
)
def test_a_command_names_what_is_wrong(arguments, error):
    with pytest.raises(CommandError, match=error):
        command(*arguments)


def test_erasure_leaves_nothing_of_a_user_but_the_audit_s_facts(user, ended):
    run, file = waiting_with_a_file(user)
    deleted, _file = waiting_with_a_file(user)
    actions.delete_thread(user, deleted.thread_id)
    Memory.objects.create(user=user, text=SECRET)
    other = talk(make_user(), "Kept").thread
    elsewhere = Clerk.enqueue(SECRET, user=user, thread=other)
    Clerk.enqueue(SECRET, user=user, thread=other, run_at=timezone.now() + timedelta(days=1))
    bystander = talk(make_user(), call("pay", note="rent"))

    assert "Threads deleted: 1" in command("agentenkit_erase", "--user", user.username, "--noinput")
    assert places_of(SECRET) == set()
    assert places_of(f"user:{user.pk}") == {"AuditRecord.target"}
    assert not file.storage.exists(file.name)
    assert {(run.pk, "CANCELLED"), (elsewhere.pk, "CANCELLED")} <= set(ended)
    assert set(Thread.objects.all()) == {other, bystander.thread}
    assert AuditRecord.objects.get(run_id=bystander.pk).content
    assert [row.action for row in AuditRecord.objects.filter(run_id=run.pk).order_by("pk")] == [
        "requested",
        "withdrawn",
    ]


def test_erasure_asks_first(user, monkeypatch):
    talk(user, "Hello")
    monkeypatch.setattr("builtins.input", lambda prompt: "no")
    with pytest.raises(CommandError, match="Nothing was erased"):
        command("agentenkit_erase", "--user", user.username)
    assert Thread.objects.exists()


def test_a_tenant_s_operator_exports_and_erases_within_the_tenant(user, configure):
    configure(POLICY=TENANTS)
    operator = make_operator(last_name="north")
    for scope in ("north", "south"):
        run = Clerk.enqueue(f"In the {scope}", user=user, scope=scope)
        Memory.objects.create(user=user, scope=scope, thread=run.thread, text=f"Of the {scope}")
        Memory.objects.create(user=user, scope=scope, text=f"Older, of the {scope}")

    export = "".join(data.export_user(user, "json", operator=operator))
    assert (export.count("f the north"), export.count("south")) == (2, 0)
    data.erase_user(user, operator=operator)
    assert places_of("north") == {"LedgerEntry.scope"}
    assert (Thread.objects.get().run.status, Memory.objects.count()) == ("QUEUED", 2)


@pytest.mark.parametrize("bulk", [False, True])
def test_the_host_s_admin_deletes_a_user_with_no_permission_of_ours(user, ended, bulk):
    run, file = waiting_with_a_file(user)
    Memory.objects.create(user=user, thread=run.thread, run=run, text=SECRET)
    Attachment.objects.update(name=SECRET)
    admin = client_for(make_user("auth.view_user", "auth.delete_user", is_staff=True))
    address = "/admin/auth/user/" if bulk else f"/admin/auth/user/{user.pk}/delete/"
    chosen = {"action": "delete_selected", "_selected_action": user.pk} if bulk else {}

    asked = admin.post(address, chosen)
    assert not asked.context["perms_lacking"]
    assert SECRET not in asked.text
    assert admin.post(address, chosen | {"post": "yes"}).status_code == 302
    assert not type(user).objects.filter(pk=user.pk).exists()
    assert ended == [(run.pk, "CANCELLED")]
    assert places_of(SECRET) == set()
    assert not file.storage.exists(file.name)


def test_threads_go_with_their_subject(user, ended):
    subject, spared = Effect.objects.create(name="case"), Effect.objects.create(name="case")
    run = actions.send(user, "Hi", agent=Caseworker.name, subject=subject, uploads=[Upload("a.txt", b"x")])
    file = Attachment.objects.get().file
    kept = Caseworker.enqueue("Hi", subject=spared)

    Effect.objects.filter(pk=subject.pk).delete()
    assert Thread.objects.get() == kept.thread
    assert ended == [(run.pk, "CANCELLED")]
    assert not file.storage.exists(file.name)


def test_a_worker_deletes_the_idle_threads_of_a_subject_that_went_unnoticed(user):
    subject = Effect.objects.create(name="case")
    idle, recent = (talk(user, "Hello", agent=Caseworker.name, subject=subject).thread_id for _ in range(2))
    kept = talk(user, "Hello", agent=Caseworker.name, subject=Effect.objects.create(name="case")).thread_id
    # The site never asked for threads to go with a group.
    unfollowed = talk(user, "Hello", subject=Group.objects.create(name="team")).thread_id
    Group.objects.all().delete()
    with connection.cursor() as cursor:
        cursor.execute("DELETE FROM testapp_effect WHERE id = %s", [subject.pk])
    Thread.objects.filter(pk__in=[idle, kept, unfollowed]).update(updated_at=timezone.now() - timedelta(hours=2))

    cleanup.finish_deletions()
    assert set(Thread.objects.values_list("pk", flat=True)) == {recent, kept, unfollowed}


def test_pruning_takes_what_is_old_and_idle_and_shows_progress(user):
    now, long_ago = timezone.now(), timezone.now() - timedelta(days=31)
    old = [talk(user, "Hello", uploads=[Upload("a.txt", b"x")]) for _ in range(3)]
    files = [each.file for each in Attachment.objects.all()]
    busy = [talk(user, call("pay", note="a")), Clerk.enqueue("Later", run_at=now + timedelta(days=1))]
    Memory.objects.create(user=user, thread=old[0].thread, run=old[0], text="Likes tea")
    send_event("old")
    Thread.objects.update(updated_at=long_ago)
    SentEvent.objects.update(created_at=long_ago)
    recent = talk(user, "Hello")
    send_event("new")
    Counter.objects.create(key="expired", used=1, expires=time.time() - 1)
    Worker.objects.create(name="dead", threads=1, busy=0, seen_at=now - timedelta(hours=2))
    Worker.objects.create(name="alive", threads=1, busy=0, seen_at=now)

    assert "threads: 3 to delete" in command("agentenkit_prune", "--days", "30", "--dry-run")
    assert Thread.objects.count() == 6
    assert "threads: 2 of 3 deleted\nthreads: 3 of 3 deleted" in command(
        "agentenkit_prune", "--days=30", "--batch-size=2"
    )
    assert set(Run.objects.all()) == {*busy, recent}
    assert not any(file.storage.exists(file.name) for file in files)
    assert SentEvent.objects.get().name == "new"
    assert Counter.objects.get().key != "expired"
    assert set(Worker.objects.filter(name__in=["dead", "alive"]).values_list("name", flat=True)) == {"alive"}
    assert Memory.objects.exists()
    assert AuditRecord.objects.get().content


def test_a_thread_that_wakes_while_it_is_being_pruned_is_kept(user):
    _first, second = sorted((talk(user, "Hello").thread for _ in range(2)), key=lambda thread: thread.pk)

    def wake(**kwargs):
        actions.send(user, "Wait for me", thread_id=second.pk)

    post_delete.connect(wake, Thread)
    try:
        assert list(pruning.prune(pruning.prunable(timezone.now())["threads"])) == [1]
    finally:
        post_delete.disconnect(wake, Thread)
    assert Thread.objects.get() == second


@pytest.mark.parametrize(("kind", "mark"), [("json", '"ending":"truncated"'), ("markdown", ", Cut off at")])
def test_an_export_marks_an_answer_that_was_cut_off(user, kind, mark):
    run = talk(user, "It is safe to")
    assert mark not in command("agentenkit_export", "--thread", str(run.thread_id), "--format", kind)
    run.messages.filter(role="assistant").update(ending="truncated")
    assert mark in command("agentenkit_export", "--thread", str(run.thread_id), "--format", kind)
