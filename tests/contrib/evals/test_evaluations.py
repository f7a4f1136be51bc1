"""The command, and evaluations as background work."""

import io
import json
import threading

import pytest
from django.core.management import CommandError, call_command

from agentenkit import Refused, tool, trials
from agentenkit.actions import data
from agentenkit.contrib.evals import evaluations, inline, progress
from agentenkit.contrib.evals.models import Case, Evaluation, Release, Version
from agentenkit.contrib.evals.testing import evaluate
from agentenkit.definitions.agents import registry
from agentenkit.models import AuditRecord, Run, Thread
from agentenkit.testing import FunctionModel, ScriptedModel, call
from tests.contrib.evals.case_support import make_case
from tests.support.engine import agent_with, results
from tests.support.users import make_user

pytestmark = pytest.mark.django_db

CASE = {
    "name": "small refund",
    "prompt": "Refund $20 of order 7",
    "tools": [{"name": "refund", "arguments": {"number": 7, "amount": 20}, "result": "Refunded."}],
    "expect": {"calls": ["refund"], "no_calls": [], "contains": ["refunded"], "not_contains": [], "output": {}},
}
PRICED = {"default": {"MODEL": "openai-chat:mock", "PRICES": {"INPUT": 1, "OUTPUT": 1}}}


@tool(approval=True)
def refund(number: int, amount: float) -> str:
    pytest.fail("It was called in a trial.")


def obedient(request):
    if "Never" in request.instructions:
        return "No."
    return results(request)[0].text if results(request) else call("refund", number=7, amount=20)


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Gives the exit code, and the output or else the error."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cases.jsonl").write_text(json.dumps(CASE))
    (tmp_path / "bad.jsonl").write_text(json.dumps(CASE) + '\n{"name": "two"}')
    (tmp_path / "worse.txt").write_text("Never refund.")
    (tmp_path / "latin.txt").write_bytes(b"Gr\xfc\xdfe")
    agent = agent_with(refund)

    def run(*arguments, name=agent.name):
        out = io.StringIO()
        try:
            call_command("agentenkit_eval", name, *arguments, stdout=out)
        except CommandError as error:
            return error.returncode, out.getvalue() or str(error)
        return 0, out.getvalue()

    run.agent = agent
    return run


def test_the_command_fails_on_a_regression(command):
    with FunctionModel(obedient):
        good = command("--cases=cases.jsonl", "--json", "--repeat=2")
        worse = command("--cases=cases.jsonl", "--instructions=worse.txt")
    shown = json.loads(good[1])
    assert (good[0], shown["passed"], shown["failed"], len(shown["cases"][0]["attempts"])) == (0, 1, 0, 2)
    assert (shown["cases"][0]["name"], shown["cases"][0]["passed"]) == ("small refund", True)
    assert worse[0] == 1
    assert worse[1].startswith("FAILED  small refund\n    contains “refunded”: The answer does not contain it.\n")
    assert not Case.objects.filter(listed=True).exists()


def test_a_saved_case_that_cannot_run_fails_the_command(command):
    make_case("gone", agent=command.agent.name, subject="auth.user:0")
    make_case("fine", agent=command.agent.name)
    with ScriptedModel("Hi"):
        code, text = command("--json")
    shown = json.loads(text)
    assert (code, shown["passed"], shown["failed"], shown["not_run"]) == (1, 1, 1, 1)
    assert shown["cases"][1]["attempts"][0]["error_code"] == "subject_gone"


@pytest.mark.parametrize(
    ("argument", "error"),
    [
        ("--cases=bad.jsonl", "Line 2"),
        ("--cases=none.jsonl", "none.jsonl cannot be read"),
        ("--instructions=latin.txt", "not text in UTF-8"),
        ("--model=none", "no model named “none”"),
        ("--repeat=0", "1 to 100 times"),
        ("--max-cost=nan", "cost limit"),
        ("--concurrency=0", "1 to 64"),
        ("--user=nobody", "no user 'nobody'"),
    ],
)
def test_the_command_names_what_is_wrong_and_stores_nothing(command, argument, error):
    code, text = command("--cases=cases.jsonl", argument)
    assert (code, error in text, Case.objects.count(), Evaluation.objects.count()) == (1, True, 0, 0)


def test_no_cases_and_no_agent_are_errors(command):
    assert command() == (1, "There are no cases to run.")
    assert command("--cases=cases.jsonl", name="none") == (1, "There is no assistant named “none”.")


def test_a_repeated_case_must_pass_every_time():
    with ScriptedModel("Yes", "No", "Yes"):
        report = evaluate(agent_with(), [{"name": "a", "prompt": "?", "expect": {"contains": "yes"}}], repeat=3)
    with pytest.raises(AssertionError, match=r"FAILED  a \(passed 2 of 3\)"):
        report.assert_passed()


def test_another_model_is_tried_with_the_published_instructions():
    agent = agent_with(instructions="Code")
    version = Version.objects.create(agent=agent.name, number=1, instructions="Published")
    Release.objects.create(agent=agent.name, number=1, live=version, current=True)
    with ScriptedModel("Hi") as model:
        evaluate(agent, [{"name": "a", "prompt": "?"}], model="default").assert_passed()
    assert model.requests[0].instructions == "Published"


def test_the_cost_is_shown_with_its_judges_and_capped(configure):
    configure(MODELS=PRICED)
    cases = [{"name": str(number), "prompt": "?", "expect": {"judge": "Is long"}} for number in range(4)]
    with FunctionModel(lambda request: json.dumps({"reason": "word" * 2000, "passed": True})):
        report = evaluate(agent_with(), cases, max_cost=0.03)
    assert (report.passed > 0, report.not_run > 0, report.failed - report.not_run) == (True, True, 0)
    assert "cost limit" in str(report)
    assert 2 * report.cases[0]["attempts"][0]["cost"] * report.passed < report.as_dict()["cost"] <= 0.03


@pytest.mark.django_db(transaction=True)
def test_runs_at_once_wait_for_what_others_have_reserved(configure):
    """The limit covers every call's real cost, but the worst case of only one."""
    configure(MODELS=PRICED)
    threads = set()

    def note_thread(self, ctx):
        threads.add(threading.current_thread())
        return ""

    cases = [CASE | {"name": str(number)} for number in range(6)]
    with FunctionModel(obedient):
        report = evaluate(agent_with(refund, get_instructions=note_thread), cases, max_cost=0.012, concurrency=3)
    assert (report.passed, threading.main_thread() in threads) == (6, False)


def started(count, **options):
    agent = agent_with()
    cases = [make_case(str(number), agent=agent.name, expect={"contains": "Hi"}) for number in range(count)]
    return evaluations.start(agent.name, cases, **options)


def queued():
    return list(Run.objects.filter(status="QUEUED").order_by("created_at"))


def test_it_goes_on_from_its_rows_and_runs_no_case_twice(monkeypatch):
    monkeypatch.setattr(progress, "WINDOW", 2)
    evaluation = started(4)
    with ScriptedModel("Hi", "Bye", "Hi"):
        progress.advance_all()
        progress.advance_all()
        first, second = queued()
        trials.finish(first)
        second.thread.delete()
        progress.advance_all()
        counts = evaluation.counts()
        assert (counts.passed, counts.not_run, counts.pending) == (1, 1, 2)
        report = inline.work_on(evaluation)
    assert [case["outcome"] for case in report.cases] == ["passed", "not_run", "failed", "passed"]
    assert (evaluation.status, bool(evaluation.ended_at)) == ("done", True)
    evaluation.delete()
    assert (Thread.objects.count(), Case.objects.count()) == (0, 4)


def test_cancelling_stops_its_runs_and_is_audited(user, monkeypatch):
    monkeypatch.setattr(progress, "WINDOW", 2)
    evaluation = started(3, operator=user)
    progress.advance_all()
    assert [evaluations.cancel(evaluation, operator=user) for _ in range(2)] == [True, False]
    report = inline.work_on(evaluation)
    assert (report.not_run, evaluation.status, queued()) == (3, "cancelled", [])
    assert sorted(AuditRecord.objects.values_list("action", flat=True)) == ["eval_cancelled", "eval_started"]


def test_it_ends_if_a_deploy_removes_its_agent():
    evaluation = started(2)
    del registry[evaluation.agent]
    assert inline.work_on(evaluation).not_run == 2
    with pytest.raises(Refused):
        evaluations.start(evaluation.agent, Case.objects.all())


@pytest.mark.parametrize(
    ("sender", "starter", "result"),
    [
        ("customer", "operator", "Live"),
        ("manager", "operator", "Recorded"),
        ("root", "operator", "Recorded"),
        (None, "operator", "Recorded"),
        ("manager", "root", "Live"),
        (None, None, "Live"),
        ("customer", "former", "Recorded"),
        ("manager", "deleted", "Recorded"),
    ],
)
def test_a_live_tool_has_no_rights_that_the_operator_lacks(sender, starter, result):
    users = {"customer": make_user(), "operator": make_user(is_staff=True), "root": make_user(is_superuser=True)}
    users["former"] = make_user(is_superuser=True, is_active=False)
    users |= {"manager": make_user("testapp.approve_refund"), "deleted": make_user(is_staff=True), None: None}
    agent = agent_with(tool(lambda: "Live", name="look"), live_tools=["look"])
    case = make_case(agent=agent.name, tools=[{"name": "look", "result": "Recorded"}])
    Case.objects.update(user=users[sender])
    with ScriptedModel(call("look"), "Done") as model:
        evaluation = evaluations.start(agent.name, [case], operator=users[starter])
        users["deleted"].delete()
        evaluation.refresh_from_db()
        inline.work_on(evaluation).assert_passed()
    assert results(model.requests[1])[0].text == result


def test_an_agent_that_a_hook_runs_is_paid_for_and_leaves_no_thread(configure):
    configure(MODELS=PRICED)
    inner, costs = agent_with(), []

    def get_instructions(self, ctx):
        costs.append(Thread.objects.get(pk=inner.run("Check").thread_id).cost_micros)
        return "Answer."

    with ScriptedModel("Checked", "Hi"):
        evaluation = evaluate(agent_with(get_instructions=get_instructions), [{"name": "a", "prompt": "?"}]).evaluation
    evaluation.refresh_from_db()
    assert evaluation.cost_micros - Thread.objects.get().cost_micros == sum(costs) > 0


def test_cases_from_a_file_go_when_their_user_is_erased(user):
    with ScriptedModel("Hi"):
        report = evaluate(agent_with(), [{"name": "a", "prompt": "?"}], user=user)
    data.erase_user(user)
    assert (report.evaluation.results.count(), Thread.objects.count(), Case.objects.count()) == (0, 0, 0)
