"""A run becomes a case, which then follows its conversation."""

import json
from io import BytesIO

import pytest
from django.core.management import call_command
from PIL import Image
from pydantic import BaseModel

from agentenkit import Refused, RunContext, ToolResult, actions, testing, tool
from agentenkit.actions import Upload, data, moderation, text_removal
from agentenkit.contrib.evals.editing import change_case
from agentenkit.contrib.evals.models import Case, Evaluation, Result
from agentenkit.contrib.evals.recording import case_from_run, spec_from_run
from agentenkit.contrib.evals.testing import evaluate
from agentenkit.models import Thread
from tests.agents.console import Notes
from tests.contrib.evals.case_support import make_curator
from tests.support.console import TENANTS, talk
from tests.support.engine import agent_with
from tests.support.models import call, script
from tests.support.users import make_user

pytestmark = pytest.mark.django_db


@pytest.fixture
def manager():
    return make_user("testapp.approve_refund")


def test_a_case_has_the_history_the_state_and_the_results_of_subagents(user):
    first = talk(user, call("look_up", query="a"), "Found", said="First")
    Thread.objects.update(state={"public": "", "hidden": "kept"})
    errand = call("console-assistant", task=script(call("look_up", query="AB-1234"), "Done"))
    run = talk(user, errand, call("break_down", why="x"), "It is AB-1234, not 999.", thread_id=first.thread_id)
    talk(user, "Later", thread_id=first.thread_id)
    case = spec_from_run(run.descendants.get()).dump()
    assert [(turn["role"], turn.get("text", "")[:5], turn.get("tools")) for turn in case["history"]] == [
        ("user", "First", None),
        ("assistant", "", [{"name": "look_up", "arguments": {"query": "a"}, "result": "private a"}]),
        ("assistant", "Found", None),
    ]
    assert case["state"] == {"public": "", "hidden": "kept"}
    assert case["tools"] == [
        {
            "name": "look_up",
            "arguments": {"query": "AB-1234"},
            "result": "private AB-1234",
            "agent": "console-assistant",
        },
        {"name": "break_down", "arguments": {"why": "x"}, "result": "The tool failed.", "status": "failed"},
    ]
    assert case["expect"] == {"calls": ["console-assistant", "look_up"], "contains": ["AB-1234"]}


def test_it_expects_what_the_approver_corrected(user, manager):
    run = testing.approve(talk(user, call("pay_much", amount=90), "Paid"), manager, arguments={"amount": 20})
    case = spec_from_run(run).dump()
    assert case["expect"] == {
        "calls": [{"name": "pay_much", "arguments": {"amount": 20}}],
        "no_calls": [{"name": "pay_much", "arguments": {"amount": 90}}],
    }
    assert case["tools"] == [{"name": "pay_much", "arguments": {"amount": 20}, "result": "paid 20"}]


def test_it_forbids_what_the_approver_rejected_and_no_more(user, manager):
    run = testing.reject(talk(user, call("pay_much", amount=90), "No"), manager, reason="Typed by the manager")
    assert spec_from_run(run).dump()["expect"] == {"no_calls": ["pay_much"]}
    assert "Typed" not in case_from_run(run).content

    run = testing.reject(talk(user, call("pay_much", amount=90), call("pay_much", amount=5), "Paid"), manager)
    assert spec_from_run(testing.approve(run, manager)).dump()["expect"] == {
        "calls": [{"name": "pay_much", "arguments": {"amount": 5}}],
        "no_calls": [{"name": "pay_much", "arguments": {"amount": 90}}],
    }


@pytest.mark.parametrize("edited", [False, True])
def test_a_case_that_was_saved_before_the_approver_decided_is_filled_in_again_unless_edited(user, manager, edited):
    run = talk(user, call("pay_much", amount=500), "Done")
    case = case_from_run(run)
    if edited:
        change_case(make_curator(), case, case.spec.model_copy(update={"prompt": "Pay"}), seen=case.updated_at)
    actions.respond(manager, run.calls.get().pk, approved=False)
    testing.finish(run)
    again = case_from_run(run)
    assert (again, len(again.spec.expect.calls), len(again.spec.expect.no_calls)) == (case, edited, not edited)


def test_it_expects_the_exact_fields_of_an_output_and_records_changes_to_the_state(user):
    class Triage(BaseModel):
        queue: str
        urgent: bool
        summary: str

    @tool
    def note(ctx: RunContext) -> None:
        ctx.state.hidden = "noted"

    output = json.dumps({"queue": "billing", "urgent": True, "summary": "In its own words"})
    run = talk(user, call("note"), output, agent=agent_with(note, output_model=Triage, state_model=Notes).name)
    spec = spec_from_run(run)
    assert spec.expect.output == {"queue": "billing", "urgent": True}
    assert spec.tools[0].state == {"hidden": "noted"}


def test_sources_are_recorded_cited_again_and_scrubbed(user):
    @tool
    def search() -> ToolResult:
        """Search."""
        return ToolResult("Found", sources=[{"title": "Returns", "url": "/returns", "passage": "Within 100 days"}])

    run = talk(user, call("search"), "You have 100 days [1].", agent=agent_with(search).name)
    case = case_from_run(run)
    assert case.spec.expect.contains == ["100"]
    result = evaluate(case.agent, [case]).evaluation.results.get()
    assert [source.passage for source in result.run.sources] == ["Within 100 days"]
    text_removal.remove_text(make_curator(), run.thread_id, "Within")
    assert "Within" not in Case.objects.get().spec.tools[0].sources[0].passage


def test_a_turn_that_was_retried_regenerated_or_edited_is_saved_as_it_was(user):
    first = talk(user, "One", said="First")
    failed = talk(user, call("look_up", query="1234"), {"fault": 400}, said="Second", thread_id=first.thread_id)
    retried = testing.finish(failed.retry())
    again = testing.finish(actions.regenerate(user, first.thread_id))
    before = [spec_from_run(run) for run in (failed, retried, again)]
    assert [(spec.prompt[:6], len(spec.history), len(spec.tools)) for spec in before] == [("Second", 2, 1)] * 3

    edited = talk(user, "Two", said="New", thread_id=first.thread_id, edit_message_id=first.messages.earliest("seq").pk)
    assert [spec_from_run(run) for run in (failed, retried, again)] == before
    assert (spec_from_run(edited).prompt[:3], spec_from_run(edited).history) == ("New", [])


def test_a_file_becomes_its_text_and_an_image_is_refused(user):
    run = talk(user, "Read", uploads=[Upload("a.txt", b"From the file")])
    assert spec_from_run(run).prompt.endswith('[The attached file "a.txt":]\nFrom the file')
    Image.new("RGB", (4, 4)).save(image := BytesIO(), "PNG")
    with pytest.raises(Refused, match=r"b\.png"):
        spec_from_run(talk(user, "Seen", uploads=[Upload("b.png", image.getvalue())]))


def test_saving_twice_makes_one_case_and_equal_prompts_get_their_own_names(user):
    runs = [talk(user, "Hi", said="word " * 30) for _ in range(2)]
    assert len({case_from_run(run).name for run in runs * 2}) == Case.objects.count() == 2
    with pytest.raises(Refused, match="still working"):
        case_from_run(actions.send(user, "Hi", agent="console-clerk"))


@pytest.fixture
def cases(user):
    """Of three turns of one thread, each with a result."""
    runs = [talk(user, "One", said="A long start, so that the name ends within the card 4111 1111 1111 1111")]
    runs += [talk(user, "More", thread_id=runs[0].thread_id) for _ in range(2)]
    cases = [case_from_run(run) for run in runs]
    evaluation = Evaluation.objects.create(agent="console-clerk", max_cost=1)
    Result.objects.bulk_create(Result(evaluation=evaluation, case=case) for case in cases)
    return cases


def test_redaction_deletes_the_cases_that_hold_the_message(cases):
    message = cases[1].thread.messages.get(run=cases[1].run_id, role="assistant")
    moderation.redact(make_curator(), message.thread_id, message.pk)
    assert list(Case.objects.all()) == [result.case for result in Result.objects.all()] == cases[:1]
    assert spec_from_run(message.thread.run).history[-1].text == "[Removed by a moderator.]"


@pytest.mark.parametrize("text", ["4111111111111111", "user", "prompt", "text"])
def test_removing_text_keeps_the_cases_valid_and_deletes_their_results(cases, user, text):
    talk(user, text, thread_id=cases[0].thread_id)
    text_removal.remove_text(make_curator(), cases[0].thread_id, text)
    kept = [case.spec for case in Case.objects.order_by("pk")]
    assert len(kept) == 3
    assert ("4111" in kept[0].name + kept[0].prompt + kept[2].history[0].text) != text.isdigit()
    assert not Result.objects.exists()


def test_a_case_goes_with_a_deleted_thread(cases, user):
    actions.delete_thread(user, cases[0].thread_id)
    assert not Case.objects.exists()


@pytest.mark.parametrize("erase", [data.erase_user, lambda user: user.delete()])
def test_a_case_outlives_pruning_and_is_still_exported_and_erased(cases, user, erase):
    call_command("agentenkit_prune", "--days=0", verbosity=0)
    assert Case.objects.filter(thread=None).count() == 3
    exported = json.loads("".join(data.export_user(user, "json")))["cases"]
    assert [(case["prompt"], len(case["history"])) for case in exported] == [
        (case.spec.prompt, turns) for case, turns in zip(cases, (0, 2, 4), strict=True)
    ]
    assert "## Cases" in "".join(data.export_user(user, "markdown"))
    erase(user)
    assert not Case.objects.exists()


def test_a_tenant_s_operator_exports_and_erases_only_that_tenant_s_cases(cases, user, configure):
    configure(POLICY=TENANTS)
    operator = make_curator(last_name="other")
    assert json.loads("".join(data.export_user(user, "json", operator=operator)))["cases"] == []
    data.erase_user(user, operator=operator)
    assert Case.objects.count() == 3
