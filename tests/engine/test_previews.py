"""A call runs only while its preview is the one that was approved."""

from datetime import UTC, datetime
from itertools import count

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import OperationalError, connection, transaction
from django.utils import timezone, translation
from django.utils.translation import gettext

from agentenkit import Preview, Refused, ToolError, actions, testing, tool
from agentenkit.context.previews import MAX_ROWS
from agentenkit.engine import fault_points
from agentenkit.models import AuditRecord, ToolCall
from agentenkit.testing import FunctionModel, ScriptedModel, call
from tests.support.engine import agent_with, in_thread, results
from tests.support.previews import MANAGER, describe, setter, start, stock
from tests.support.users import make_user
from tests.testapp.models import Effect

pytestmark = pytest.mark.django_db
GUARANTEES = [{}, {"atomic": True}, {"idempotent": True}]


@pytest.fixture(autouse=True)
def _model():
    Effect.objects.create(name="stock", value=1)
    with FunctionModel(lambda request: found[0].text if (found := results(request)) else call("set_stock", to=5)):
        yield


def rows(run):
    return testing.pending(run).preview["rows"]


@pytest.mark.parametrize("options", GUARANTEES)
def test_a_changed_preview_asks_again(user, options):
    run, manager = start(user, approval=MANAGER, **options), make_user(MANAGER)
    assert rows(run) == [["Stock", "1", "5"]]
    Effect.objects.update(value=2)
    card = testing.pending(testing.approve(run, manager))
    assert (rows(run), card.preview_changed, card.permission, stock()) == ([["Stock", "2", "5"]], True, MANAGER, 2)
    with pytest.raises(Refused, match="version"):
        actions.respond(manager, card.pk, approved=True)
    assert (testing.approve(run, manager).text, stock()) == ("Set", 5)
    kept = [(each.action, each.content["preview"]["rows"][0][1]) for each in AuditRecord.objects.order_by("pk")]
    assert kept == [("requested", "1"), ("approved", "1"), ("requested", "2"), ("approved", "2")]
    assert ToolCall.objects.get().preview_digest == ""


def test_an_atomic_tool_compares_inside_its_transaction(user, monkeypatch):
    run = start(user, atomic=True)
    monkeypatch.setattr(
        fault_points, "hooks", [lambda at, run: at == "tool_starting" and Effect.objects.update(value=2)]
    )
    card = testing.pending(testing.approve(run, user))
    assert (card.reason, card.preview_changed, card.decided_by, stock()) == ("approval", True, None, 2)
    assert (testing.approve(run, user).text, stock()) == ("Set", 5)


@pytest.mark.skipif(connection.vendor != "postgresql", reason="SQLite has no row locks.")
@pytest.mark.django_db(transaction=True)
def test_rows_that_the_preview_locks_stay_locked_while_an_atomic_tool_runs(user):
    @transaction.atomic
    def lock():
        return list(Effect.objects.select_for_update(nowait=True))

    @tool(atomic=True, approval=True, preview=describe)
    def set_stock(to: int):
        return isinstance(in_thread(lock).exception(), OperationalError)

    run = testing.finish(actions.send(user, "Go", agent=agent_with(set_stock).name))
    assert testing.approve(run, user).text == "true"


def test_an_error_in_the_preview_goes_to_the_model_and_nobody_is_asked(user):
    Effect.objects.update(value=5)
    assert (start(user).text, AuditRecord.objects.count()) == ("It is 5 already.", 0)


@pytest.mark.parametrize("options", GUARANTEES)
def test_an_error_in_the_preview_after_the_approval_stops_the_call(user, options):
    run = start(user, **options)
    Effect.objects.update(value=5)
    assert testing.approve(run, user).text == "It is 5 already."


@pytest.mark.parametrize(
    "broken", [lambda ctx, to: 1 / 0, lambda ctx, to: "Text", lambda ctx, to: Preview("", ["abc"])]
)
def test_a_broken_preview_refuses_the_call(user, broken):
    assert (start(user, preview=broken).text, stock()) == ("This call was refused, because its preview failed.", 1)


def test_an_edit_that_overwrites_only_what_was_seen_runs_at_once(user):
    run = start(user)
    testing.pending(run).respond(user, arguments={"to": 7})
    assert (testing.finish(run).active, stock()) == (False, 7)
    assert AuditRecord.objects.get(action="approved").content["preview"]["rows"] == [["Stock", "1", "7"]]


@pytest.mark.parametrize(
    "preview",
    [
        lambda ctx, to: Preview("Set", [("Stock", 1, to)], url=f"/shelves/{to}/"),
        lambda ctx, to: Preview("Set", [("Stock", 1, None)] * to),
        lambda ctx, to: Preview("Set", [("Notes", "x" * 3000 + str(to), None)]),
    ],
    ids=["another record", "more rows", "a cut value"],
)
def test_an_edit_that_reaches_further_asks_again(user, preview):
    run = start(user, preview=preview)
    assert testing.pending(testing.approve(run, user, arguments={"to": 7})).arguments == {"to": 7}


def test_an_edit_that_overwrites_an_unseen_value_shows_it_first(user):
    run = start(user)
    with pytest.raises(Refused, match="It is 1 already"):
        testing.pending(run).respond(user, arguments={"to": 1})
    Effect.objects.update(value=2)
    testing.pending(run).respond(user, arguments={"to": 7})
    assert (rows(testing.finish(run)), testing.pending(run).preview_changed) == ([["Stock", "2", "7"]], False)
    testing.approve(run, user)
    assert stock() == 7


def test_an_edit_of_a_card_that_is_out_of_date_asks_again(user):
    run = start(user, preview=lambda ctx, to: Preview(f"Order {stock()} boxes", [("Size", None, to)]))
    Effect.objects.update(value=100)
    assert testing.pending(testing.approve(run, user, arguments={"to": 7})).preview["title"] == "Order 100 boxes"
    testing.approve(run, user)
    assert stock() == 7


def test_an_edit_that_leaves_the_preview_as_it_is_runs_at_once(user):
    run = start(user, preview=lambda ctx, to: Preview("Set the stock"))
    testing.pending(run).respond(user, arguments={"to": 7})
    assert (testing.finish(run).active, stock()) == (False, 7)


def test_the_comparison_ignores_the_editor_and_the_worker(user, settings):
    noon, signatures = datetime(2030, 1, 1, 12, tzinfo=UTC), count()

    def preview(ctx, to):
        rows = [(gettext("Yes"), timezone.localtime(noon).hour, to), ("Due", noon, ctx.approved_by)]
        return Preview(
            "Set", rows[:: (-1) ** next(signatures)], url=f"/?signature={next(signatures)}{next(signatures)}"
        )

    with translation.override("de"), timezone.override("Asia/Tokyo"):
        run = start(user, preview=preview, atomic=True, approval=MANAGER)
    with translation.override("fr"), timezone.override("America/Lima"):
        testing.pending(run).respond(manager := make_user(MANAGER), arguments={"to": 7})
        assert sorted(rows(run)) == [["Due", "Jan. 1, 2030, 9 p.m. JST", None], ["Ja", "21", "7"]]
        testing.approve(run, manager)
    assert stock() == 7


@pytest.mark.parametrize(
    "hidden",
    [
        lambda: [("Row", 0, 0)] * MAX_ROWS + [("Last", stock(), 5)],
        lambda: [("Text", f"{'a' * 9000}{stock()}", "")] * 200,
    ],
)
def test_a_change_in_what_was_cut_asks_again(user, hidden):
    run = start(user, preview=lambda ctx, to: Preview("Many", hidden()))
    shown = testing.pending(run).preview
    assert (len(str(shown)) < 120_000, shown["omitted"] > 0) == (True, True)
    Effect.objects.update(value=2)
    assert (testing.pending(testing.approve(run, user)).preview, stock()) == (shown, 2)


def test_long_texts_are_shown_from_where_they_differ(user):
    [[_, before, after]] = rows(start(user, preview=lambda ctx, to: Preview("", [("", "a" * 9000, "a" * 9000 + "!")])))
    assert (before, after) == ("…" + "a" * 100, "…" + "a" * 100 + "!")


@pytest.mark.parametrize("url", ["javascript:alert(1)", "//elsewhere.example", "/" + "a" * 3000])
def test_an_unsafe_url_is_dropped(user, url):
    assert testing.pending(start(user, preview=lambda ctx, to: Preview("\0", url=url))).preview["url"] == ""


def crashed(user, **options):
    testing.pending(run := start(user, **options)).respond(user)
    return testing.resume(testing.crash(run, at="tool_returned"))


@pytest.mark.parametrize("options", GUARANTEES[1:])
def test_a_retry_is_not_stopped_by_its_own_effect(user, options):
    assert (crashed(user, **options).text, stock()) == ("Set", 5)


def test_an_interrupted_call_shows_what_running_it_again_would_do(user):
    run = crashed(user, preview=lambda ctx, to: Preview("Set", [("Stock", stock(), to)]))
    card = testing.pending(testing.approve(run, user))
    assert (card.reason, card.preview_changed, card.attempt, rows(run)) == (
        "interrupted",
        True,
        1,
        [["Stock", "5", "5"]],
    )
    assert testing.approve(run, user).text == "Set"


def test_an_interrupted_call_whose_preview_refuses_has_an_unknown_outcome(user):
    testing.approve(crashed(user), user)
    assert ToolCall.objects.get().status == "unknown"


@pytest.mark.parametrize(("old", "new"), [(None, describe), (describe, None)])
def test_a_deploy_that_adds_or_removes_the_preview_asks_again(user, old, new):
    run = start(user, preview=old, atomic=True)
    run.definition.tools = [setter(preview=new, atomic=True)]
    assert (bool(testing.pending(testing.approve(run, user)).preview), stock()) == (bool(new), 1)
    assert testing.approve(run, user).text == "Set"


def test_a_preview_still_counts_when_the_rule_no_longer_asks(user):
    run, manager = start(user, approval=MANAGER), make_user(MANAGER)
    run.definition.tools = [setter(approval=False)]
    Effect.objects.update(value=2)
    assert (testing.pending(testing.approve(run, manager)).permission, stock()) == (MANAGER, 2)


@pytest.mark.parametrize("options", GUARANTEES)
def test_no_preview_is_made_for_a_call_that_nobody_is_asked_about(user, options):
    def never(ctx, to):
        raise ToolError("Made")

    assert start(user, approval=False, preview=never, **options).text == "Set"


def test_a_preview_must_be_a_sync_function():
    async def later(ctx, to): ...

    for wrong in (later, "Set the stock"):
        with pytest.raises(ImproperlyConfigured, match="has preview="):
            setter(preview=wrong)


def test_a_subagents_call_asks_again_too(user):
    helper = agent_with(setter(atomic=True))
    with ScriptedModel(call(helper.name, task="Set it"), call("set_stock", to=5), "Did it", "Done"):
        run = testing.finish(actions.send(user, "Go", agent=agent_with(helper).name))
        Effect.objects.update(value=2)
        assert rows(testing.approve(run, user)) == [["Stock", "2", "5"]]
        assert (testing.approve(run, user).text, stock()) == ("Done", 5)
