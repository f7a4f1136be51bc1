"""A preview in each interface, and who is shown it."""

import pytest
from django.template.loader import render_to_string

from agentenkit import Ask, Preview, actions, feed, testing, tool
from agentenkit.actions import exports
from agentenkit.agui.server.interrupts import interrupt
from agentenkit.context.previews import MAX_ROWS
from agentenkit.models import AuditRecord
from agentenkit.testing import FunctionModel, call
from tests.api.clients import Api
from tests.support.cards import SCRIPTED
from tests.support.console import make_operator, url
from tests.support.engine import agent_with, results
from tests.support.previews import MANAGER, start, stock
from tests.support.users import client_for, make_user
from tests.testapp.models import Effect

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def _model():
    Effect.objects.create(name="stock", value=1)
    with FunctionModel(lambda request: "Done" if results(request) else call("set_stock", to=5)):
        yield


def chat(run):
    return client_for(run.user).get("/chat/", {"thread": run.thread_id}).text


def inbox(user):
    return client_for(user).get("/chat/inbox/").text


def pending_input(run):
    return Api(run.user).history(run.thread_id)["pendingInputs"][0]


def exported(user):
    return "".join(exports.as_json(exports.user_record(user, None)))


def admin(name, pk):
    return client_for(make_operator("agentenkit.view_auditrecord")).get(url(f"{name}_change", pk)).text


def test_every_page_shows_it_as_text(user):
    def preview(ctx, to):
        return Preview("<i>Title\u202e", [("<i>Label", "<i>Old", "<i>New\u200b")] * (MAX_ROWS + 2), url='/a"b/')

    run = start(user, approval=MANAGER, preview=preview)
    for page in chat(run), inbox(make_user(MANAGER)), admin("toolcall", testing.pending(run).pk):
        for text in "&lt;i&gt;Title", "&lt;i&gt;Label", "&lt;i&gt;Old", "&lt;i&gt;New", "U+202E", "U+200B":
            assert text in page
        assert ('href="/a&quot;b/"' in page, "2 more rows are not shown" in page, "<i>" in page) == (True, True, False)
    assert "Show the exact arguments" in chat(run)
    assert pending_input(run)["previewOmittedRows"] == 2


def test_each_interface_says_that_it_changed(user):
    run, manager = start(user, approval=MANAGER), make_user(MANAGER)
    assert "previewChanged" not in pending_input(run)
    Effect.objects.update(value=2)
    card = testing.pending(testing.approve(run, manager))
    mail = render_to_string("agentenkit/mail/body.txt", {"call": card})
    for page in chat(run), inbox(manager), admin("toolcall", card.pk), mail:
        assert "has changed since it was approved" in page
    assert "Set the stock" not in mail.replace(card.label, "")
    shown = {"title": "Set the stock", "rows": [{"label": "Stock", "before": "2", "after": "5"}], "url": "/stock/"}
    assert (pending_input(run)["preview"], pending_input(run)["previewChanged"]) == (shown, True)
    event = interrupt(feed.pending_of(card, manager), names_call=True)
    assert (event.message, event.metadata["agentenkit"]["preview"]) == (
        "Waiting for your approval: Set the stock",
        shown,
    )
    testing.approve(run, manager)
    assert "Stock: 1 → 5" in admin("auditrecord", AuditRecord.objects.earliest("pk").pk)
    assert "Stock: 2 → 5" in admin("toolcall", card.pk)


@pytest.mark.parametrize("private", [True, False])
def test_a_private_preview_is_kept_from_the_requester(user, private):
    run = start(user, approval=MANAGER, preview=lambda ctx, to: Preview("Our margin", private=private))
    manager = make_user(MANAGER)
    assert "Our margin" in inbox(manager)
    seen = [chat(run), str(pending_input(run)), exported(user)]
    testing.approve(run, manager)
    assert ["Our margin" in each for each in [*seen, chat(run), exported(user)]] == [not private] * 5


def test_the_question_of_an_approved_tool_does_not_show_its_preview(user):
    @tool(approval=True, preview=lambda ctx, to: Preview("Our margin", private=True))
    def set_stock(to: int):
        return Ask("Which shelf?", to=MANAGER)

    testing.approve(testing.finish(actions.send(user, "Go", agent=agent_with(set_stock).name)), user)
    page = inbox(make_user(MANAGER))
    assert ("Which shelf?" in page, "Our margin" in page) == (True, False)


def test_an_edit_gets_the_previews_error_or_its_new_preview(user):
    card, manager = testing.pending(start(user, approval=MANAGER)), client_for(make_user(MANAGER))

    def edit(to):
        form = {"call": card.pk, "seen": card.seq, "decision": "submit", "inbox": "1", "argument-to": to}
        return manager.post("/chat/respond/", form, headers=SCRIPTED)

    assert ((refused := edit(1)).status_code, "It is 1 already." in refused.text) == (400, True)
    Effect.objects.update(value=2)
    saved = edit(7).text
    assert ("<bdi>7</bdi>" in saved, "check the new preview" in saved, stock()) == (True, True, 2)
