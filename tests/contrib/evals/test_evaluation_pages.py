"""The admin's pages that start an evaluation, show its results and compare two."""

import re

import pytest
from django.core.management import call_command
from django.utils.html import strip_tags

from agentenkit import Policy, trials
from agentenkit.actions import data, moderation, text_removal
from agentenkit.actions.threads import remove_thread
from agentenkit.contrib.evals import evaluations
from agentenkit.contrib.evals.alignment import Line, align, lines_of
from agentenkit.contrib.evals.inline import work_on
from agentenkit.contrib.evals.models import Case, Evaluation, Result
from agentenkit.contrib.evals.pairing import pairs_of
from agentenkit.contrib.evals.progress import advance_all
from agentenkit.contrib.evals.recording import case_from_run
from agentenkit.contrib.evals.testing import evaluate
from agentenkit.models import AuditRecord, Thread
from agentenkit.testing import FunctionModel
from agentenkit.testing import call as calls
from tests.contrib.evals.case_support import AGENT, form_of, make_case, make_curator
from tests.support.console import READ, TENANTS, places_of, talk, url
from tests.support.models import call, script
from tests.support.users import client_for, make_user

ADD = "evals_evaluation_add"


@pytest.fixture
def console(db):
    return client_for(make_curator())


def text_of(response):
    return " ".join(strip_tags(re.sub("</(td|th|dt)>", " ", response.text)).split())


def start(console, query=None, **changes):
    form = form_of(console.get(url(ADD), query or {"agent": AGENT}))
    return console.post(url(ADD), form | changes)


def finish_all():
    for evaluation in Evaluation.objects.filter(ended_at=None):
        work_on(evaluation)


def compare(console, baseline, candidate, **query):
    return console.get(url("evals_evaluation_compare"), {"a": baseline.pk, "b": candidate.pk, **query})


def ended(outcomes, **figures):
    """An evaluation with these results for each case: P passed, F failed, N could not run."""
    evaluation = Evaluation.objects.create(agent=AGENT, max_cost=1, status="done", ended_at="2026-01-01T00:00Z")
    statuses = {"P": "passed", "F": "failed", "N": "not_run"}
    Result.objects.bulk_create(
        Result(evaluation=evaluation, case=case, status=statuses[letter], **figures)
        for case, letters in outcomes.items()
        for letter in letters
    )
    return evaluation


def test_an_evaluation_shows_its_progress_and_then_why_each_case_did_not_pass(console):
    make_case("good", script("Yes"), expect={"contains": "yes"})
    make_case("bad", script("<b>No</b>"), expect={"contains": "<i>yes</i>"})
    make_case("unknown", script(call("pay", note="x"), "Paid"))
    make_case("of another agent", agent="console-assistant")
    assert f"{AGENT}: 3 cases" in text_of(console.get(url(ADD)))
    address = start(console, max_cost="2.5").url
    page = console.get(address)
    assert "0 of 3 ended" in text_of(page)
    assert "2.50 USD" in text_of(page)
    assert console.get(poll := re.search(r'data-live="(.*?)"', page.text)[1]).status_code == 200

    finish_all()
    assert console.get(poll).status_code == 302
    page = console.get(address)
    assert "data-live" not in page.text
    assert "Passed 1 Failed 1 Could not run 1" in text_of(page)
    assert re.search(r"bad Failed Not met .* does not contain .* unknown .* Not recorded pay .* good", text_of(page))
    result = console.get(url("evals_evaluation_result", Result.objects.get(case__name="bad").pk))
    assert "&lt;b&gt;No" in result.text.partition("What the agent did")[2]
    assert not re.search("<[bi]>", page.text + result.text)
    assert "Done 1 1 1" in text_of(console.get(url("evals_evaluation_changelist")))


def test_a_judgement_is_shown_as_a_model_s_with_its_reason_also_when_it_passes(console):
    make_case(expect={"judge": "Is polite"})
    address = start(console).url
    with FunctionModel(lambda request: '{"reason": "It says please.", "passed": true}'):
        finish_all()
    expected = r"Met Judged by a model: Is polite In the judgement of the model \S+: It says please\."
    assert re.search(expected, text_of(console.get(address)))


def test_a_change_is_compared_with_what_is_published(console):
    for number in range(7):
        make_case(f"case {number}", tools=[{"name": "look_up", "result": "Found"}], expect={"calls": ["look_up"]})
    make_case("a steady one", tools=[{"name": "look_up"}])
    address = start(console, instructions="Look it up.\r\nAlways.", label="Careful").url
    assert "ak-verdict" not in console.get(address).text

    def model(request):
        return (
            calls("look_up", query="x") if "up.\nAlways" in request.instructions and len(request.turns) == 1 else "Hi"
        )

    with FunctionModel(model):
        finish_all()
    page = console.get(address)
    text = text_of(page)
    assert "Better The candidate's pass rate differs by +87.5 points" in text
    assert "Baseline: As published Candidate: Careful Pass rate 12.5% 100.0%" in text
    assert "Steps of a run 1.0 2.0" in text
    assert text.index("case 6") < text.index("a steady one")
    assert [page.text.count(each) for each in ('"ak-pair" open', '"ak-differs"')] == [7, 8]
    assert "Worse The candidate" in text_of(compare(console, *Evaluation.objects.order_by("-created_at")))


def test_cases_that_cannot_be_paired_are_listed_and_count_for_neither_side(console):
    same, worse, broken, gone, flaky = (make_case(name) for name in ("same", "worse", "broken", "gone", "flaky"))
    figures = {"cost_micros": 2_000_000, "seconds": 3, "steps": 2}
    before = ended({same: "PP", worse: "PP", broken: "FF", gone: "FF", flaky: "PP"}, **figures)
    after = ended({same: "PN", worse: "FF", broken: "NN", flaky: "PF"}, **figures | {"cost_micros": None})
    changes = [(pair.name, pair.change) for pair in pairs_of(before, after)]
    assert changes == [
        ("worse", "worse"),
        ("flaky", "worse"),
        ("broken", "not_run"),
        ("gone", "alone"),
        ("same", "same"),
    ]
    shown = pairs_of(before, after)[1].examples()
    assert [Result.objects.get(pk=pk).status for pk in shown] == ["passed", "failed"]
    text = text_of(compare(console, before, after))
    for expected in [
        "No clear difference",
        "Cases compared: 3. It takes at least 6 cases",
        "2 cases are left out",
        "Pass rate 100.0% 50.0% Cost of a run 2.00 USD unpriced Time of a run 3.0 s 3.0 s",
        "Could not run 0 of 10 3 of 8",
    ]:
        assert expected in text
    assert "Nothing to compare" in text_of(compare(console, before, ended({broken: "N"})))


def test_a_candidate_is_not_flattered_by_the_cases_that_it_could_not_run(console):
    cases = [make_case(f"case {number}") for number in range(20)]
    before = ended(dict.fromkeys(cases[:7], "F") | dict.fromkeys(cases[7:], "P"))
    after = ended(dict.fromkeys(cases[:7], "P") | dict.fromkeys(cases[7:], "N"))
    text = text_of(compare(console, before, after))
    assert "Too much could not run" in text
    assert "Without the runs that could not be made: Better. With them as failures: No clear difference." in text


def test_runs_of_a_file_pair_by_name_unless_the_case_was_edited(db):
    kept = {"name": "kept", "prompt": "Hi"}
    with FunctionModel(lambda request: "Hi"):
        both = [
            evaluate(AGENT, [kept, {"name": "eased", "prompt": "Hi", "expect": {"contains": word}}]).evaluation
            for word in ("Hello", "Hi")
        ]
    assert [(pair.name, pair.change) for pair in pairs_of(*both)] == [("eased", "edited"), ("kept", "same")]


def test_a_case_that_was_saved_from_a_run_pairs_with_its_line_in_a_file(db, user):
    case = case_from_run(talk(user, "Hi"))
    both = [evaluate(AGENT, [each]).evaluation for each in (case, case.spec.dump())]
    assert [pair.change for pair in pairs_of(*both)] == ["same"]


def test_many_cases_are_paged_with_a_fixed_number_of_queries(console, django_assert_max_num_queries):
    cases = [make_case(f"case {number:02}") for number in range(60)]
    both = [ended(dict.fromkeys(cases, "P")) for _side in range(2)]
    with django_assert_max_num_queries(60):
        assert compare(console, *both, p=3).text.count('class="ak-pair"') == 10
        assert console.get(url("evals_evaluation_change", both[0].pk), {"p": 2}).text.count("ak-why") == 10
        chosen = {"action": "compare", "_selected_action": [each.pk for each in both]}
        assert f"a={both[0].pk}&b={both[1].pk}" in console.post(url("evals_evaluation_changelist"), chosen).url


def test_transcripts_align_by_equal_lines_and_then_by_tool():
    def tool(name, argument):
        return Line("clerk", False, tool=name, arguments=argument)

    left = [tool("find", 1), tool("find", 2), tool("pay", 5), Line("clerk", False, "Paid")]
    right = [tool("find", 2), tool("ask", 0), tool("pay", 6), Line("clerk", False, "Done")]
    assert [(*row.lines, row.differs) for row in align(left, right)] == [
        (left[0], None, True),
        (left[1], right[0], False),
        (None, right[1], True),
        (left[2], right[2], True),
        (left[3], right[3], True),
    ]


def test_selected_cases_are_evaluated_and_an_evaluation_is_stopped_before_it_is_deleted(console):
    chosen, _other = make_case("chosen"), make_case("other")
    page = console.post(url("evals_case_changelist"), {"action": "evaluate", "_selected_action": chosen.pk})
    console.post(url(ADD), form_of(page) | {"repeat": 2})
    evaluation = Evaluation.objects.get()
    assert [result.case for result in evaluation.results.all()] == [chosen] * 2
    delete = url("evals_evaluation_delete", evaluation.pk)
    assert "Stop it first" in console.post(delete, {"post": "yes"}).text
    stop = url("evals_evaluation_stop", evaluation.pk)
    assert "was stopped" in console.post(stop, follow=True).text
    assert "already ended" in console.post(stop, follow=True).text
    finish_all()
    console.post(delete, {"post": "yes"})
    assert not Evaluation.objects.exists()
    actions = AuditRecord.objects.order_by("pk").values_list("action", flat=True)
    assert list(actions) == ["eval_started", "eval_cancelled", "eval_deleted"]


def test_bad_input_starts_nothing(console):
    case, other = make_case(), make_case(agent="console-assistant")
    for changes in [{"repeat": 0}, {"max_cost": "0"}, {"max_cost": "NaN"}, {"max_cost": "1000000"}]:
        assert "errorlist" in start(console, **changes).text
    for ids, message in [(f"{case.pk},{other.pk}", "one agent"), ("9" * 40, "no cases"), ("x\0", "no cases")]:
        assert message in console.get(start(console, cases=ids).url).text
    assert not Evaluation.objects.exists()
    assert console.get(url("evals_evaluation_compare"), {"a": "x\0"}).status_code == 404


def refused(client, evaluation):
    pages = {
        "list": client.get(url("evals_evaluation_changelist")),
        "show": client.get(url("evals_evaluation_change", evaluation.pk)),
        "result": client.get(url("evals_evaluation_result", evaluation.results.get().pk)),
        "compare": compare(client, evaluation, evaluation),
        "add": client.get(url(ADD)),
        "stop": client.post(url("evals_evaluation_stop", evaluation.pk)),
        "delete": client.get(url("evals_evaluation_delete", evaluation.pk)),
    }
    return " ".join(name for name, response in pages.items() if response.status_code in (403, 404))


def test_each_page_needs_its_permission(db):
    evaluation = ended({make_case(): "P"})
    for without, expected in [
        (READ, "list show result compare add stop delete"),
        ("agentenkit_evals.add_evaluation", "add stop"),
        ("agentenkit_evals.view_case", "add stop"),
        ("agentenkit_evals.delete_evaluation", "delete"),
    ]:
        assert refused(client_for(make_curator(without=[without])), evaluation) == expected


def test_a_tenant_s_operator_evaluates_and_sees_only_that_tenant_s_cases(db, user, configure):
    cases, done = {}, {}
    for scope in ("ours", "theirs"):
        Thread.objects.filter(pk=talk(user, "Hi").thread_id).update(scope=scope)
        cases[scope] = make_case(scope, script("Hi"), scope=scope)
        work_on(done.setdefault(scope, evaluations.start(AGENT, [cases[scope]], scope=scope)))
    configure(POLICY=TENANTS)
    console = client_for(make_curator(last_name="ours"))
    assert refused(console, done["ours"]) == ""
    assert refused(console, done["theirs"]) == "show result compare stop"
    assert compare(console, done["ours"], done["theirs"]).status_code == 404
    # A new session, since Django's message about the refused deletion repeats the id.
    console = client_for(make_curator(last_name="ours"))
    for page in (url("evals_evaluation_changelist"), url("evals_evaluation_change", done["ours"].pk)):
        assert str(done["theirs"].pk) not in console.get(page).text
    start(console, cases=",".join(str(case.pk) for case in cases.values()))
    assert [result.case for result in Evaluation.objects.latest("created_at").results.all()] == [cases["ours"]]


@pytest.mark.parametrize("how", ["erase", "redact"])
def test_results_and_their_threads_go_with_the_words_they_were_made_from(console, user, how):
    run = talk(user, call("look_up", query="hunter2"), "It is hunter2")
    case_from_run(run)
    address = start(console, instructions="Other").url
    finish_all()
    assert "hunter2" in console.get(address).text
    if how == "erase":
        data.erase_user(user)
    else:
        for message in run.thread.messages.all():
            moderation.redact(make_curator(), run.thread_id, message.pk)
    assert (places_of("hunter2"), Case.objects.count(), Result.objects.count()) == (set(), 0, 0)
    assert "Nothing to compare" in console.get(address).text


def test_a_user_s_export_does_not_get_a_private_result_by_way_of_a_trial(db, user):
    case = case_from_run(talk(user, call("look_up", query="x"), "Found"))
    work_on(evaluations.start(AGENT, [case]))
    assert case.results.get().run.calls.get().result == "private x"
    exported = "".join(data.export_user(user, "json"))
    assert "private x" not in exported
    assert '"answersInEvaluations":["Found"]' in exported


@pytest.mark.parametrize("how", ["redact", "remove", "delete"])
def test_what_is_taken_out_of_a_trial_leaves_its_reasons_and_the_outcome_stays(console, how):
    make_case(expect={"no_calls": "pay"})
    address = start(console).url
    with FunctionModel(lambda request: calls("pay", note="hunter2") if len(request.turns) == 1 else "Paid"):
        finish_all()
    thread = Result.objects.get().thread
    assert "hunter2" in console.get(address).text
    if how == "redact":
        moderation.redact(make_curator(), thread.pk, thread.calls.get().message_id)
    elif how == "remove":
        text_removal.remove_text(make_curator(), thread.pk, "hunter2")
    else:
        remove_thread(thread)
    assert "hunter2" not in str(Result.objects.values().get())
    assert "Failed Not met Must not call: pay" in text_of(console.get(address))


def test_text_that_only_a_judge_wrote_can_be_removed(console):
    make_case(expect={"judge": "Is polite"})
    address = start(console).url
    with FunctionModel(lambda request: '{"reason": "hunter2", "passed": true}' if "polite" in str(request) else "Hi"):
        finish_all()
    assert "hunter2" in console.get(address).text
    assert text_removal.remove_text(make_curator(), Result.objects.get().pk, "hunter2") == 1
    assert "hunter2" not in console.get(address).text


def test_a_judge_that_is_reading_a_trial_is_stopped_by_its_redaction(console):
    make_case(expect={"judge": "Is polite"})
    start(console)
    advance_all()
    with FunctionModel(lambda request: "It is hunter2"):
        run = trials.finish(Result.objects.get().run)
    advance_all()
    assert Thread.objects.count() == 2
    moderation.redact(make_curator(), run.thread_id, run.messages.get(role="assistant").pk)
    assert (places_of("hunter2"), Result.objects.get().status) == (set(), "not_run")


class ByMembers(Policy):
    def moderated(self, user):
        return Thread.objects.filter(user__last_name=user.last_name)


def test_a_trial_with_no_user_does_not_cost_an_operator_their_tenant(db, configure):
    Thread.objects.filter(pk=talk(make_user(last_name="ours"), "Hi").thread_id).update(scope="ours")
    make_case(prompt=script("Hi"), scope="ours")
    configure(POLICY=f"{__name__}.ByMembers")
    console = client_for(make_curator(last_name="ours"))
    address = start(console).url
    finish_all()
    assert "Passed 1" in text_of(console.get(address))


def test_pruning_keeps_the_results_of_saved_cases_and_deletes_sampled_turns(console, user):
    saved, sampled = (case_from_run(talk(user, "Hi"), listed=listed) for listed in (True, False))
    work_on(evaluation := evaluations.start(AGENT, [saved, sampled]))
    assert "transcript was deleted" not in compare(console, evaluation, evaluation).text
    call_command("agentenkit_prune", "--days=0", verbosity=0)
    assert (list(Case.objects.all()), Thread.objects.count()) == ([saved], 0)
    for page in (
        compare(console, evaluation, evaluation),
        console.get(url("evals_evaluation_result", saved.results.get().pk)),
    ):
        assert "Passed" in page.text
        assert "transcript was deleted" in page.text


def test_a_subagent_s_lines_are_in_the_transcript(db, user):
    task = script(call("look_up", query="inner"), "Found it")
    case = case_from_run(talk(user, call("console-assistant", task=task), "Done"))
    work_on(evaluations.start(AGENT, [case]))
    result = case.results.get()
    lines = [(line.nested, line.tool or line.text) for line in lines_of([result.run_id])[result.run_id]]
    assert lines == [(False, "console-assistant"), (True, "look_up"), (True, "Found it"), (False, "Done")]
    assert result.passed
