import threading
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from django import forms
from django.db import connection, transaction
from django.utils import timezone

from agentenkit import testing
from agentenkit.contrib.records import Records
from agentenkit.db.routers import on_primary
from agentenkit.testing import FunctionModel
from tests.agents.records import Foreman, Jobs, Notes, Tags
from tests.contrib.records.support import records_with, run_call
from tests.contrib.workshop.models import Bench, Invoice, Job, Note, Slot, Tag
from tests.support.users import make_user
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db

ACTIONS = [f"workshop.{action}_{model}" for action in ("add", "change", "delete") for model in ("job", "note", "slot")]
UNEXPLAINED = "This cannot be saved with these values."


@pytest.fixture
def me():
    user = make_user(*ACTIONS, "workshop.delete_bench")
    user.username = "me"
    user.save()
    return user


@pytest.fixture
def use(monkeypatch):
    return lambda *base, **attributes: monkeypatch.setattr(Foreman, "tools", [records_with(*base, **attributes)])


def job(title="Hinge", owner="me", **values):
    return Job.objects.create(title=title, owner=owner, **values)


def change(user, rows, **values):
    return run_call(user, "change_records", rows[0]._meta.label_lower, ids=[row.pk for row in rows], values=values)


def delete(user, *rows):
    return run_call(user, "delete_records", rows[0]._meta.label_lower, ids=[row.pk for row in rows])


def approve(call, user):
    assert call.status == "waiting", call.result
    with FunctionModel(lambda request: "OK"):
        testing.approve(call.run, user)
    call.refresh_from_db()
    return call


def refusal(call):
    """The error of a call that failed before anyone was asked."""
    assert (call.status, call.reason) == ("failed", "")
    return call.result["error"]


def test_a_change_shows_before_and_after_and_leaves_the_rest_exactly(me):
    started = datetime(2024, 1, 1, 1, 1, 1, 123456, tzinfo=UTC)
    theirs, oak = Bench.objects.create(owner="other"), Bench.objects.create(owner="me", name="Oak")
    row = job(" Hinge ", started=started, bench=theirs, urgent=True, details={"a": 1}, price=1)
    row.tags.add(Tag.objects.create(owner="other"))
    before = Job.objects.values().get()
    call = change(me, [row], status="Done", price=2.5)
    assert call.preview["rows"] == [["Status", "Open", "Done"], ["Price", "1.00", "2.50"]]
    assert (call.preview["title"], call.preview["url"]) == (f"Change job {row.pk} ( Hinge )", f"/jobs/{row.pk}/")
    assert Job.objects.values().get() == before
    assert approve(call, me).result == {"changed": 1, "ids": [row.pk]}
    assert Job.objects.values().get() == before | {"status": "d", "price": Decimal("2.50")}
    assert row.tags.count() == 1
    assert change(me, [row], bench=oak.pk).preview["rows"] == [["Bench", None, f"bench {oak.pk} (Oak)"]]


def test_a_record_is_added_with_its_defaults_in_the_users_time_zone(me):
    tag = Tag.objects.create(owner="me", name="wood")
    values = {"title": 7, "started": "2024-07-01T00:30", "tags": [tag.pk], "details": "x", "effort": 90, "due": None}
    with timezone.override("Europe/Berlin"):
        call = run_call(me, "add_record", values=values)
    assert not Job.objects.exists()
    row = Job.objects.get(pk=approve(call, me).result["id"])
    assert (row.owner, row.title, row.status, row.details, row.code, [*row.tags.all()]) == (
        "me",
        "7",
        "o",
        "x",
        None,
        [tag],
    )
    assert (row.started, row.effort) == (datetime(2024, 6, 30, 22, 30, tzinfo=UTC), timedelta(seconds=90))
    assert "title: This field is required" in refusal(run_call(me, "add_record", values={}))


@pytest.mark.parametrize(
    ("values", "says"),
    [
        ({"status": "late"}, '"o" (Open), "d" (Done)'),
        ({"secret": "x"}, "These can: title, code"),
        ({"price": "1.234"}, "2 decimal places"),
        ({"title": {"a": 1}}, "one plain value"),
        ({"title": None}, "required"),
        ({"urgent": "no"}, "true or false"),
        ({"due": 5}, "valid date"),
        ({"started": "2024-03-31T02:30"}, "may not exist"),
        ({"tags": [2**70]}, "whole number"),
    ],
)
@pytest.mark.once
def test_invalid_values_go_back_before_anyone_is_asked(me, values, says):
    with timezone.override("Europe/Berlin"):
        assert says in refusal(change(me, [job()], **values))


def test_a_hidden_row_gets_the_error_of_one_that_does_not_exist(me):
    row, theirs = job(), job(owner="other", pk=77)
    bench, tag = Bench.objects.create(owner="other", pk=77), Tag.objects.create(owner="other", pk=77)

    def errors():
        calls = [change(me, [row, theirs], urgent=True), change(me, [row], bench=77), change(me, [row], tags=[77])]
        return [refusal(call) for call in [*calls, delete(me, theirs)]]

    while_hidden = errors()
    for each in (theirs, bench, tag):
        type(each).objects.filter(pk=77).delete()
    assert errors() == while_hidden


@pytest.mark.once
def test_a_relation_to_an_undeclared_model_cannot_be_set(me, monkeypatch):
    monkeypatch.setattr(Foreman, "tools", [Records(Jobs)])
    assert "none to choose from" in refusal(change(me, [job()], bench=Bench.objects.create(owner="me").pk))


def test_hidden_rows_of_a_many_to_many_field_stay(me):
    old, new, theirs = (Tag.objects.create(owner=owner, name=owner) for owner in ("me", "me", "other"))
    row = job()
    row.tags.add(old, theirs)
    call = change(me, [row], tags=[new.pk])
    assert call.preview["rows"] == [["Tags", f"tag {old.pk} (me)", f"tag {new.pk} (me)"]]
    approve(call, me)
    assert {*row.tags.all()} == {new, theirs}


def test_errors_name_no_hidden_row_or_field(me, use):
    row, other = job(secret="sole"), job("b", code="mine")
    job("Taken", "other", code="theirs", secret="sole")
    assert "already exists" in refusal(change(me, [row], code="mine"))
    assert refusal(change(me, [row], code="theirs")).endswith(f"code: {UNEXPLAINED}")
    assert refusal(change(me, [row], title="Taken")).endswith(UNEXPLAINED)
    assert refusal(change(me, [row, other], code="same")).endswith(UNEXPLAINED)
    assert refusal(change(me, [job(secret="frozen")], urgent=True)).endswith(UNEXPLAINED)
    use(get_new=lambda self, ctx: Job(owner="me", secret="sole"))
    assert refusal(run_call(me, "add_record", values={"title": "Taken"})).endswith(UNEXPLAINED)
    use(writable=["secret"])
    assert change(me, [row], secret="new").preview["rows"] == [["Secret", "(hidden)", "new"]]


def test_a_record_cannot_be_moved_out_of_the_queryset(me, use):
    row = job()
    use(writable=["title", "owner"])
    assert "outside" in refusal(change(me, [row], owner="other"))
    call = approve(run_call(me, "add_record", values={"title": "b", "owner": "other"}), me)
    assert "outside" in call.result["error"]
    assert Job.objects.get().owner == "me"
    use(writable=["owner"], may_leave_queryset=True)
    assert approve(change(me, [row], owner="other"), me).status == "done"


@pytest.mark.once
def test_200_rows_are_one_card_and_all_or_nothing(me):
    rows = Job.objects.bulk_create(Job(owner="me", title="explodes" if number == 199 else "a") for number in range(200))
    call = change(me, rows, urgent=True)
    assert (call.preview["title"], len(call.preview["rows"])) == ("Change 200 jobs", 200)
    assert approve(call, me).status == "failed"
    assert not Job.objects.filter(urgent=True).exists()
    assert "limit of one call is 200" in refusal(change(me, [*rows, job()], urgent=True))


def test_a_change_happens_once_despite_a_crash(me, use):
    use(
        log=lambda self, ctx, action, obj, form=None: Note.objects.create(job=obj, text=f"{action} {form.changed_data}")
    )
    call = change(me, [job()], status="d", title="Hinge")
    call.respond(me)
    with FunctionModel(lambda request: "OK"):
        testing.crash(call.run, at="tool_returned")
        testing.resume(call.run)
    assert Note.objects.get().text == "change ['status']"


def test_it_asks_again_if_the_row_has_changed(me):
    call = change(me, [job(price=1)], price=2)
    Job.objects.update(price=5)
    assert approve(call, me).status == "waiting"
    assert call.preview["rows"] == [["Price", "5.00", "2.00"]]


@pytest.mark.once
def test_permissions_are_asked_before_and_after_the_approval(me, use):
    row = job()
    call = change(me, [row], urgent=True)
    me.user_permissions.clear()
    assert approve(call, me).status == "cancelled"
    assert not Job.objects.get().urgent
    assert change(me, [row], urgent=True).status == "failed"
    use(has_permission=lambda self, ctx, action, obj=None: obj is None or obj.urgent)
    assert "may not do that with job" in refusal(change(me, [row], status="d"))
    use(Tags, has_permission=lambda *given: True)
    me.is_superuser = True
    me.save()
    assert "may not do that with tags" in refusal(delete(me, Tag.objects.create(owner="me")))


@pytest.mark.parametrize(
    ("approval", "waits_for"),
    [
        (False, None),
        ("testapp.approve_refund", "testapp.approve_refund"),
        (lambda ctx, model, ids, values: len(ids) > 1, None),
        (lambda self, ctx, **arguments: True, ""),
    ],
)
@pytest.mark.once
def test_approval_is_as_for_a_tool(me, use, approval, waits_for):
    use(approval=approval)
    call = change(me, [job()], urgent=True)
    assert (call.permission if call.status == "waiting" else None) == waits_for
    assert Job.objects.get().urgent == (waits_for is None)


@pytest.mark.once
def test_the_hosts_form_validates(me, use):
    class JobForm(forms.ModelForm):
        started = forms.SplitDateTimeField(required=False)

        def clean(self):
            if self.cleaned_data["status"] == "d" and not self.cleaned_data["started"]:
                raise forms.ValidationError("It was never started.")

    use(form=JobForm)
    assert "never started" in refusal(change(me, [job()], status="d"))
    assert approve(change(me, [job()], status="d", started="2024-01-01T10:00"), me).status == "done"


def test_uuid_and_composite_keys(me):
    note, slot = (
        Note.objects.create(owner="me", job=job()),
        Slot.objects.create(owner="me", day=date(2024, 1, 2), number=1),
    )
    approve(run_call(me, "change_records", "workshop.note", ids=[str(note.pk)], values={"text": "b"}), me)
    asked = {"model": "workshop.slot", "ids": [["2024-01-02", 1]]}
    approve(run_call(me, "change_records", values={"hours": 4}, **asked), me)
    assert (Note.objects.get().text, Slot.objects.get(pk=slot.pk).hours) == ("b", 4)
    assert approve(run_call(me, "delete_records", **asked), me).result == {"deleted": 1, "ids": asked["ids"]}


def test_a_deletes_preview_lists_its_cascade(me, monkeypatch):
    bench = Bench.objects.create(owner="me", name="Oak")
    row = job(bench=bench, secret="hush")
    note = Note.objects.create(owner="me", job=row, secret="hush")
    assert ["Kept, but unlinked", None, f"1 job: job {row.pk} (Hinge)"] in delete(me, bench).preview["rows"]
    call = delete(me, row)
    assert ["Also deleted", f"1 note: note {note.pk}", None] in call.preview["rows"]
    assert "hush" not in str(call.preview)
    monkeypatch.setattr(Foreman, "tools", [Records(Jobs)])
    Note.objects.create(owner="other", job=row)
    assert approve(call, me).status == "waiting"
    assert ["Also deleted", "2 notes", None] in call.preview["rows"]
    assert approve(call, me).result == {"deleted": 1, "ids": [row.pk]}
    assert not Note.objects.exists()


def test_a_delete_reaches_no_row_that_is_hidden_protected_or_forbidden(me, use):
    first, second, third = job(), job(), job()
    Note.objects.create(owner="other", job=first)
    Invoice.objects.create(job=second, secret="hush")
    unlinking = job(owner="other", bench=Bench.objects.create(owner="me")).bench
    assert refusal(delete(me, first)) == refusal(delete(me, second)) == refusal(delete(me, unlinking))
    Note.objects.create(owner="me", job=third)
    use(Notes, has_permission=lambda self, ctx, action, obj=None: action == "view")
    assert "also delete 1 note" in refusal(delete(me, third))


@pytest.mark.django_db(transaction=True)
def test_a_write_that_commits_while_we_wait_for_the_lock_is_not_overwritten(me):
    if connection.vendor != "postgresql":
        pytest.skip("SQLite has one writer at a time")
    call = change(me, [job(price=1)], price=2)

    def approve_and_close():
        try:
            with on_primary():
                approve(call, me)
        finally:
            connection.close()

    def someone_waits():
        with connection.cursor() as cursor:
            return cursor.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone()

    approver = threading.Thread(target=approve_and_close)
    with transaction.atomic():
        Job.objects.update(price=5)
        approver.start()
        eventually(someone_waits)
    approver.join()
    assert (call.status, Job.objects.get().price) == ("waiting", 5)


@pytest.mark.once
def test_a_hidden_foreign_key_is_not_cleared_or_named_by_an_error(me, monkeypatch):
    row = job(bench=Bench.objects.create(owner="other", pk=77))
    call = change(me, [row], bench=None)
    assert call.preview["rows"] == [["Bench", None, None]]
    assert approve(call, me).status == "done"
    assert Job.objects.get().bench_id == 77
    monkeypatch.setattr(Job.bench.field.remote_field, "limit_choices_to", {"budget__gt": 0})
    assert refusal(change(me, [row], urgent=True)).endswith(UNEXPLAINED)


@pytest.mark.once
def test_what_get_form_sets_on_base_fields_holds(me, use):
    def get_form(self, ctx, obj=None):
        form = Jobs.get_form(self, ctx, obj)
        form.base_fields["status"].choices = [("o", "Open")]
        return form

    use(get_form=get_form)
    assert "Choose from: o." in refusal(change(me, [job()], status="d"))
