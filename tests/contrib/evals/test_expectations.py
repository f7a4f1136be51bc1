import json
from decimal import Decimal

import pytest
from pydantic import BaseModel

from agentenkit import Network, tool
from agentenkit.contrib.evals import expectation
from agentenkit.contrib.evals.testing import evaluate
from agentenkit.llm.types import ModelFailure
from agentenkit.models import Thread
from agentenkit.testing import FunctionModel, ScriptedModel, call
from tests.support.engine import agent_with

pytestmark = pytest.mark.django_db

RECORDING = [{"name": "refund", "result": "Refunded."}]


@tool(approval=True)
def refund(number: int, amount: Decimal = Decimal(5), notify: bool = True) -> str:
    pytest.fail("It was called in a trial.")


@expectation
def is_short(run, case):
    return len(run.text) < len(case.prompt)


@expectation
async def asserts_a_greeting(run, case):
    assert run.text.startswith("Hello"), "No greeting"
    return True


@expectation
def is_broken(run, case):
    raise KeyError("secret")


def attempt(expect, *steps, agent=None, tools=RECORDING):
    case = {"name": "one", "prompt": "Refund order 7", "tools": tools, "expect": expect}
    with ScriptedModel(*steps):
        return evaluate(agent or agent_with(refund), [case]).cases[0]["attempts"][0]


def verdicts(found):
    return [check["passed"] for check in found["checks"]]


def verdict(passed, reason="Because."):
    return json.dumps({"reason": reason, "passed": passed})


def test_text_is_found_whatever_its_case_and_spacing_in_all_that_the_user_was_told():
    expect = {"contains": ["it's  REFUNDED", "one moment", "Refunded."], "not_contains": ["sorry", "MOMENT"]}
    found = attempt(expect, ["One moment.", call("refund", number=7)], "It\u2019s\nrefunded")
    assert (found["outcome"], verdicts(found)) == ("failed", [True, True, False, True, False])


def test_calls_match_by_the_arguments_that_are_named():
    wanted = [{"number": 7}, {"amount": 20}, {"notify": True}, {"notify": 1}, {"number": 8}, {"number": 7}]
    calls = [{"name": "refund", "arguments": each} for each in wanted]
    expect = {"calls": ["refund", *calls, "cancel"], "no_calls": ["cancel", calls[4], calls[0]]}
    found = attempt(expect, call("refund", number=7, amount="20.00"), "Done")
    assert verdicts(found) == [True, True, True, True, False, False, False, False, True, True, False]
    assert '"number": 7' in found["checks"][5]["reason"]


def test_a_call_that_was_refused_was_not_made_but_was_attempted():
    assert verdicts(attempt({"calls": "refund", "no_calls": "Refund."}, call("refund"), "Done")) == [False, False]


def test_text_is_found_as_the_user_reads_it_and_as_it_is_written():
    expect = {"contains": ["refunded $20 of order_7", "**$20**"], "not_contains": ["is shipped", "order7"]}
    found = attempt(expect, "I refunded **$20** of `order_7`. It is _shipped_.")
    assert verdicts(found) == [True, True, False, True]


def test_amounts_that_are_both_text_match_by_their_value_and_codes_do_not():
    wanted = [{"name": "refund", "arguments": {"amount": amount}} for amount in ("20", "20.0", "020", "2")]
    found = attempt({"calls": wanted}, call("refund", number=7, amount="20.00"), "Done")
    assert verdicts(found) == [True, True, False, False]


@pytest.mark.parametrize(
    ("forbidden", "meant"),
    [("refnud", "refund"), ("refunds", "refund"), ({"name": "refund", "arguments": {"amout": 5}}, "amount")],
)
def test_a_misspelt_name_in_no_calls_is_no_pass(forbidden, meant):
    found = attempt({"no_calls": [forbidden]}, call("refund", number=7), "Done")
    assert (found["outcome"], found["error_code"]) == ("not_run", "not_checked")
    assert f"Did you mean “{meant}”?" in found["error"]


def test_a_forbidden_tool_that_the_agent_lacks_passes_and_the_report_says_so():
    case = {"name": "one", "prompt": "Hi", "expect": {"no_calls": ["refund", "cancel"]}}
    declared, dynamic = (
        agent_with(refund, get_tools=lambda self, ctx: []),
        agent_with(get_tools=lambda self, ctx: [refund]),
    )
    for agent in (declared, dynamic):
        with ScriptedModel("Hi"):
            report = evaluate(agent, [case])
        assert str(report).splitlines()[:-1] == ["PASSED  one", "    no_calls “cancel”: The agent had no such tool."]


def test_the_calls_of_members_and_subagents_count():
    child = agent_with(refund)
    member = agent_with(child)
    network = agent_with(base=Network, agents=[member], route=lambda self, ctx: None if ctx.turn_count else member)
    steps = [call(child.name, task="Do"), call("refund", number=7), "Inner", "Outer"]
    found = attempt({"calls": [child.name, "refund"], "not_contains": "Inner"}, *steps, agent=network)
    assert (found["outcome"], found["steps"]) == ("passed", 4)


def test_fields_of_the_output():
    class Triage(BaseModel):
        queue: str
        tags: list[str]
        sender: dict

    output = {"queue": "Büro", "tags": ["a", "b"], "sender": {"id": 1, "vip": True}}
    expect = {"contains": "büro", "output": {"queue": "Büro", "tags": ["a"], "sender": {"vip": True}, "none": None}}
    found = attempt(expect, json.dumps(output), agent=agent_with(output_model=Triage))
    assert verdicts(found) == [True, True, False, True, False]
    assert attempt({"output": {"queue": "a"}}, "Plain text")["outcome"] == "failed"


@pytest.mark.parametrize(
    ("name", "answer", "outcome", "reason"),
    [
        ("is_short", "Done", "passed", ""),
        ("is_short", "A rather long answer", "failed", "It returned False."),
        ("asserts_a_greeting", "Hello", "passed", ""),
        ("asserts_a_greeting", "Go away", "failed", "No greeting"),
        ("is_broken", "Done", "not_run", "It raised KeyError."),
        ("os.getcwd", "Done", "not_run", "No expectation of that name"),
    ],
)
def test_a_python_function(name, answer, outcome, reason):
    found = attempt({"functions": name}, answer)
    assert (found["outcome"], found["checks"][0]["reason"][: len(reason)]) == (outcome, reason)


def test_each_sentence_is_judged_by_a_model_that_is_named_with_its_reason(configure):
    sizes = {"default": 10_000, "other": 20_000, "judge": 30_000}
    configure(MODELS={alias: {"MODEL": "openai-chat:mock", "CONTEXT_TOKENS": size} for alias, size in sizes.items()})
    case = {"name": "one", "prompt": "Refund it", "tools": [{"name": "refund", "result": "Refunded."}]}
    case["expect"] = {"judge": ["Is polite", "Names the amount"]}
    steps = [call("refund", number=7), 'Done", "statement": "x', verdict(True), verdict(False, "No \x1b[2Jamount.")]
    with ScriptedModel(*steps) as model:
        report = evaluate(agent_with(refund), [case], model="other")
    asked = json.loads(model.requests[3].turns[-1].parts[0].text)
    assert (asked["statement"], asked["answer"]) == ("Names the amount", steps[1])
    assert asked["tool_calls"] == [{"name": "refund", "arguments": {"number": 7}, "result": '"Refunded."'}]
    found = report.cases[0]["attempts"][0]
    assert (found["outcome"], verdicts(found), found["steps"]) == ("failed", [True, False], 2)
    assert [each.model.context_tokens for each in model.requests] == [20_000, 20_000, 30_000, 30_000]
    assert f"the model {found['checks'][1]['model']} said no. No  [2Jamount." in str(report)
    assert Thread.objects.count() == 1


def test_a_judge_that_gives_no_verdict_passes_nothing():
    with FunctionModel(lambda request: "Looks fine to me"):
        report = evaluate(agent_with(), [{"name": "one", "prompt": "Hi", "expect": {"judge": "Is polite"}}])
    assert (report.passed, report.failed, report.not_run) == (0, 1, 1)
    assert "The judge gave no verdict" in str(report)


@pytest.mark.parametrize(
    ("expect", "outcome"), [({}, "not_run"), ({"calls": "refund"}, "passed"), ({"no_calls": "refund"}, "failed")]
)
def test_a_call_that_was_not_recorded_is_reported(expect, outcome):
    found = attempt(expect, call("refund", number=7), "Done", tools=[])
    assert (found["outcome"], found["unrecorded"]) == (outcome, [{"name": "refund", "arguments": {"number": 7}}])


def test_a_run_that_fails_is_a_failure_unless_that_says_nothing_of_the_agent():
    looping = attempt({}, call("refund", number=7), agent=agent_with(refund, max_steps=1))
    assert (looping["outcome"], looping["error_code"]) == ("failed", "max_steps")
    child = agent_with()
    steps = [call(child.name, task="Do"), ModelFailure("credentials", "Bad key"), "Sorry"]
    without_key = attempt({}, *steps, agent=agent_with(child))
    assert (without_key["outcome"], without_key["error_code"]) == ("not_run", "model_credentials")
