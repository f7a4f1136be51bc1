"""What each release stored opens whole after `migrate`, and its runs go on. `snapshot.py` wrote the data."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest
from django.contrib.auth import get_user_model
from django.db import connection
from django.utils import timezone

from agentenkit import send_event
from agentenkit.db.clock import database_time
from agentenkit.models import Attachment, Run, ToolCall
from tests.support.console import make_operator, url
from tests.support.databases import TEST_DB, orm_on
from tests.support.models import script
from tests.support.sites import ForkingSite
from tests.support.waiting import eventually
from tests.testapp.models import Effect
from tests.upgrade.fill import FILE
from tests.upgrade.snapshot import RELEASES

ENDED = ["finished", "edited", "about a subject", "finished subagent", "failed", "stopped"]


def stored_rows():
    """By table, straight from the database."""
    tables = {}
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            if table.startswith("agentenkit_"):
                cursor.execute(f"SELECT * FROM {table}")
                names = [column[0] for column in cursor.description]
                tables[table] = [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]
    return tables


class UpgradedSite(ForkingSite):
    def __init__(self, directory, *, release, **options):
        super().__init__(directory, agentenkit={"LEASE_SECONDS": 3}, **options)
        self.release = release / TEST_DB
        self.runs = json.loads((self.release / "runs.json").read_text().replace("http://testserver", self.url))

    def make_database(self):
        dump = (self.release / "database.sql").read_text()
        if self.postgres:
            self.postgres.restore(dump.encode())
        else:
            with closing(sqlite3.connect(self.directory / "db.sqlite3")) as database:
                database.executescript(dump)
        shutil.copytree(self.release / "media", self.directory / "media")
        with orm_on(self.database_url):
            self.before = stored_rows()
        self.prepare_database()
        with orm_on(self.database_url):
            self.after = stored_rows()
            # As if the release had written it all just now.
            ToolCall.objects.filter(status="waiting").exclude(expires_at=None).update(
                expires_at=timezone.now() + timedelta(days=1)
            )
            Run.objects.filter(pk=self.runs["scheduled"]["run"]).update(next_wake_at=database_time(3600))
            Run.objects.filter(pk=self.runs["crashed"]["run"]).update(next_wake_at=database_time(-1))

    def run(self, name):
        return Run.objects.get(pk=self.runs[name]["run"])


@pytest.fixture(scope="module", params=sorted(RELEASES.iterdir()), ids=lambda path: f"format {path.name}")
def upgraded(request, new_site, django_db_blocker):
    site = new_site(UpgradedSite, release=request.param)
    with django_db_blocker.unblock():
        site.__enter__()
    yield site
    site.__exit__()


@pytest.fixture
def site(upgraded, attach):
    return attach(upgraded)


def user_named(name):
    return get_user_model().objects.get(username=name)


def completes(site, name):
    eventually(lambda: not site.run(name).active)
    run = site.run(name)
    assert (run.status, run.text, run.error_detail) == ("COMPLETED", "All done.", "")
    return run


def refunds(run):
    return list(Effect.objects.filter(name="refund", key=run.thread_id).values_list("value", flat=True))


# Texts that are not stored, but written when they are shown.
REWORDED = {
    'The conversation was changed, but what these tools did still stands:\nrefund {"amount":"10"} ran.': (
        "This was already done, and stays done: Refund."
    )
}


def holds(new, old):
    """Whether `new` has all of `old`. A later version may add keys."""
    if isinstance(old, dict):
        return all(name in new and holds(new[name], value) for name, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == REWORDED.get(old, old)


def test_migrating_keeps_every_stored_value(site):
    """A migration that converts a value must check its result here."""
    assert len(site.before["agentenkit_message"]) > 40
    for table, rows in site.before.items():
        assert len(site.after[table]) == len(rows), table
        assert [row for row in rows if not any(row.items() <= new.items() for new in site.after[table])] == []


@pytest.mark.parametrize("name", ENDED)
def test_an_ended_thread_reads_as_it_did_and_takes_another_message(site, name):
    http, thread = site.http(user_named("customer")), str(site.run(name).thread_id)
    history, old = http.get("/api/agent/history", params={"threadId": thread}).json(), site.runs[name]["history"]
    for key in ("entries", "subagents", "runs", "sharedState"):
        assert holds(history[key], old[key]), key
    sent = http.post("/api/agent/run", json={"threadId": thread, "prompt": script("Hello again.")}).json()
    eventually(lambda: Run.objects.get(pk=sent["runId"]).text == "Hello again.")


def test_every_page_opens(site):
    customer, operator = site.http(user_named("customer")), site.http(make_operator())
    for run in map(site.run, site.runs):
        assert customer.get("/chat/", params={"thread": run.thread_id}).status_code == 200
        calls = [url("toolcall_change", call.pk) for call in run.calls.all()]
        for page in [url("run_change", run.pk), url("thread_change", run.thread_id), *calls]:
            assert operator.get(page).status_code == 200
    for report in ("overview", "usagereport", "auditrecord"):
        assert operator.get(url(f"{report}_changelist")).status_code == 200
    assert "Likes tea" in customer.get("/chat/memories/").text
    assert customer.get(f"/api/attachments/{Attachment.objects.get().pk}").text == FILE
    assert "Grüße 📦" in site.manage("agentenkit_export", "--user", "customer")


def test_a_worker_records_the_defaults_that_waiting_cards_show(site):
    for name in ("approval", "approval in a network", "approval in a subagent"):
        (card,) = site.runs[name]["history"]["pendingInputs"]
        call = ToolCall.objects.filter(pk=card["toolCallId"])
        assert eventually(lambda call=call: call.get().defaults) == {"/express": False}


@pytest.mark.parametrize(
    ("name", "who", "answer"),
    [
        ("approval", "manager", {}),
        ("approval in a network", "manager", {}),
        ("approval in a subagent", "manager", {}),
        ("question", "customer", {"payload": "blue"}),
        ("interrupted", "customer", {}),
    ],
)
def test_a_waiting_card_can_be_answered(site, name, who, answer):
    (card,) = site.runs[name]["history"]["pendingInputs"]
    body = {"threadId": str(site.run(name).thread_id), "toolCallId": card["toolCallId"], "version": card["version"]}
    assert site.http(user_named(who)).post("/api/agent/respond", json=body | {"approved": True} | answer).ok
    run = completes(site, name)
    assert ToolCall.objects.get(pk=card["toolCallId"]).status == "done"
    assert refunds(run) == [["12.50", False]] * (who == "manager")


@pytest.mark.parametrize("name", ["approved", "crashed"])
def test_an_approved_call_runs_once(site, name):
    assert refunds(completes(site, name)) == [["12.50", False]]


def test_events_reach_their_waits(site):
    send_event("upgrade.paid", key=2, data={"paid": "late"})
    send_event("upgrade.paid", key=3, data={"paid": "late"})
    for name, when in [("event that came early", "early"), ("event", "late"), ("event in a scope", "late")]:
        assert completes(site, name).calls.get().result == {"paid": when}


def test_a_scheduled_run_starts_when_it_is_due(site):
    run = site.run("scheduled")
    assert (run.status, run.messages.exists()) == ("QUEUED", False)
    Run.objects.filter(pk=run.pk).update(next_wake_at=database_time(-1))
    completes(site, "scheduled")
