import pytest
from django.contrib import admin

from agentenkit.actions import Upload
from agentenkit.models import AuditRecord, Pause, Run, Thread
from tests.agents.console import Clerk
from tests.support.console import DELETE, MODERATE, READ, TENANTS, VIEW, make_operator, talk, url
from tests.support.models import call
from tests.support.users import client_for, make_user

SECRET = "swordfish"


@pytest.fixture
def run(user):
    """It has the secret in every kind of content, and waits for an approval."""
    steps = [
        call("look_up", query=SECRET),
        call("break_down", why=SECRET),
        {"text": SECRET, **call("pay", note=SECRET)},
    ]
    run = talk(user, *steps, said=SECRET, uploads=[Upload(SECRET, SECRET.encode())])
    Thread.objects.update(state={"hidden": SECRET}, summary=SECRET, scope="north")
    Run.objects.update(error=SECRET, error_detail=SECRET, text=SECRET)
    return run


def pages_of(run):
    return [
        url("thread_change", run.thread_id),
        url("thread_live", run.thread_id),
        url("run_change", run.pk),
        url("run_live", run.pk),
        *(url("toolcall_change", each.pk) for each in run.calls.all()),
        url("auditrecord_change", AuditRecord.objects.get().pk),
    ]


def lists():
    names = ["thread", "run", "batch", "toolcall", "auditrecord", "overview", "usagereport", "catalogue"]
    return [url(f"{name}_changelist") for name in names] + [url("overview_live")]


def downloads_of(run):
    thread = run.thread
    files = [url("thread_file", thread.pk, thread.attachments.get().pk)]
    return [*files, url("thread_export", thread.pk, "json"), url("thread_export_user", thread.pk, "markdown")]


def actions_on(run):
    thread, pending = run.thread_id, run.calls.get(name="pay")
    return {
        url("run_cancel", run.pk): {},
        url("run_retry", run.pk): {},
        url("thread_lock", thread): {},
        url("thread_reply", thread): {"text": "Hello"},
        url("thread_redact", thread, pending.message_id): {},
        url("toolcall_answer", pending.pk): {"decision-seen": pending.seq},
        url("thread_erase_user", thread): {},
    }


def try_everything(client, run):
    """The statuses of the actions, after a check that none had an effect."""
    before = Thread.objects.get(pk=run.thread_id).seq, AuditRecord.objects.count()
    statuses = {client.post(address, data).status_code for address, data in actions_on(run).items()}
    client.post(url("run_changelist"), {"action": "cancel_runs", "_selected_action": run.pk})
    client.post(url("thread_changelist"), {"action": "delete_selected", "_selected_action": run.thread_id, "post": "1"})
    client.post(url("thread_delete", run.thread_id), {"post": "yes"})
    client.post(url("catalogue_pause"), {"kind": "agent", "name": Clerk.name})
    assert (Thread.objects.get(pk=run.thread_id).seq, AuditRecord.objects.count()) == before
    assert not Pause.objects.exists()
    return statuses


def test_content_needs_the_permission_to_read_transcripts(run, console):
    blind = client_for(make_operator(without=[READ]))
    for page in [*pages_of(run), url("thread_changelist")]:
        assert SECRET in console.get(page).text, page
    for page in pages_of(run) + lists():
        response = blind.get(page)
        assert (response.status_code, SECRET in response.text) == (200, False), page
    showing = [
        url("thread_redact", run.thread_id, run.messages.first().pk),
        url("toolcall_answer", run.calls.first().pk),
    ]
    assert {blind.get(page).status_code for page in downloads_of(run) + showing} == {403}


@pytest.mark.parametrize("model", ["thread", "run", "toolcall", "auditrecord"])
def test_content_cannot_be_searched_without_that_permission(run, model):
    response = client_for(make_operator(without=[READ])).get(url(f"{model}_changelist"), {"q": SECRET})
    assert response.context["cl"].result_count == 0


@pytest.mark.parametrize(
    ("model", "lookup"),
    [
        ("thread", "title"),
        ("thread", "summary__contains"),
        ("thread", "state__hidden"),
        ("thread", "user__password__gte"),
        ("run", "text__startswith"),
        ("run", "thread__title"),
        ("toolcall", "result__contains"),
        ("auditrecord", "content__icontains"),
    ],
)
def test_a_url_cannot_filter_by_content(console, model, lookup):
    assert console.get(url(f"{model}_changelist"), {lookup: "s"}).status_code == 400


def test_the_public_gets_nothing(run):
    for client in [client_for(None), client_for(run.user), client_for(make_user(*VIEW, READ, MODERATE, DELETE))]:
        for page in pages_of(run) + lists() + downloads_of(run):
            assert client.get(page).url.startswith("/admin/login/"), page
        assert try_everything(client, run) == {302}


def test_staff_need_the_view_permissions(run):
    staff = client_for(make_user(is_staff=True))
    assert {staff.get(page).status_code for page in pages_of(run) + lists() + downloads_of(run)} == {403}
    assert try_everything(staff, run) == {403}
    assert "agentenkit" not in staff.get("/admin/").text


def test_actions_need_the_permission_to_moderate(run):
    reader = client_for(make_operator(without=[MODERATE]))
    assert try_everything(reader, run) == {403}
    shown = "".join(reader.get(page).text for page in pages_of(run) + lists())
    assert not [address for address in [*actions_on(run), url("catalogue_pause")] if address in shown]


def test_deleting_and_erasing_need_the_permission_to_delete(run):
    moderator = client_for(make_operator(without=[DELETE]))
    for name in ["thread_delete", "thread_erase_user"]:
        assert moderator.post(url(name, run.thread_id), {"post": "yes"}).status_code == 403


def test_actions_need_a_csrf_token(run, operator):
    assert try_everything(client_for(operator, enforce_csrf_checks=True), run) == {403}


def test_not_even_a_superuser_edits_a_row_or_deletes_an_audit_record(run):
    root = client_for(make_user(is_staff=True, is_superuser=True))
    rows = {"run": run, "toolcall": run.calls.first(), "auditrecord": AuditRecord.objects.get(), "thread": run.thread}
    for model, row in rows.items():
        assert root.post(url(f"{model}_change", row.pk), {"agent": "other"}).status_code == 403
        assert root.get(url(f"{model}_add")).status_code == 403
        assert root.get(url(f"{model}_delete", row.pk)).status_code == (200 if model == "thread" else 403)


def test_a_tenant_s_operator_sees_and_touches_no_other_tenant(run, configure):
    configure(POLICY=TENANTS)
    north, south = (client_for(make_operator(last_name=scope)) for scope in ("north", "south"))
    traces = [str(run.pk)[:8], str(run.thread_id)[:8], str(run.calls.get(name="pay").pk), "openai-chat:mock"]
    listings = [*lists(), url("run_states") + f"?id={run.pk}", url("run_changelist") + f"?q={SECRET}"]
    listings += [url("usagereport_changelist") + f"?by={group}" for group in ("run", "thread", "model")]

    def seen_by(client):
        text = "".join(client.get(page).text for page in listings)
        return [trace for trace in traces if trace in text]

    assert seen_by(north) == traces
    assert seen_by(south) == []
    overview = south.get(url("overview_changelist")).context
    assert overview["counts"].waiting == 0
    assert {bar.height for chart in overview["charts"] for bar in chart.bars} == {"0.0"}
    assert {south.get(page).status_code for page in pages_of(run) + downloads_of(run)} == {404}
    assert try_everything(south, run) == {404}
    assert {north.get(page).status_code for page in pages_of(run) + downloads_of(run)} == {200}


def test_no_view_runs_in_a_request_wide_transaction():
    ours = [page for model, page in admin.site._registry.items() if model._meta.app_label == "agentenkit"]
    assert len(ours) >= 7
    assert all("default" in pattern.callback._non_atomic_requests for page in ours for pattern in page.urls)
