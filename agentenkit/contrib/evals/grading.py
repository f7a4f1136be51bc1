"""Decides a result from its transcript: passed, failed, or could not run. Nothing here writes to the database."""

import json

from django.utils.translation import gettext as _

from agentenkit.contrib.evals import expectations
from agentenkit.contrib.evals.expectations import REASON_CHARS, Check
from agentenkit.contrib.evals.models import Result
from agentenkit.contrib.evals.spec import CaseSpec
from agentenkit.contrib.evals.transcripts import Transcript
from agentenkit.models import Run
from agentenkit.utils.values import clean_json

Status = Result.Status

# The errors that say nothing about how good the agent is. Any other fails the case.
NOT_THE_AGENTS_FAULT = {
    *("model_rate_limited", "model_unavailable", "model_timeout", "model_cut", "model_credentials", "model_quota"),
    *("model_rejected", "no_model", "cost_limit", "crashed", "error", "forbidden", "disabled", "not_in_trials"),
    *("state_outdated", "subject_gone", "unknown_agent", "unknown_tool", "remote_broken", "remote_error"),
}
# How much of each earlier message and each tool's result a judge reads.
JUDGED_CHARS = 4000


def could_not_run(result: Result, code: str, error: str) -> None:
    result.status, result.error_code, result.error = Status.NOT_RUN, code[:100], clean_json(error)


def grade(result: Result, transcript: Transcript) -> None:
    """For a run that has ended. It leaves the result as `JUDGING` if a model has yet to be asked."""
    run, case = transcript.run, result.case.spec
    result.fingerprint = result.case.fingerprint
    result.cost_micros, result.steps = None if run.thread.unpriced else run.thread.cost_micros, transcript.steps
    if run.started_at and run.ended_at:
        result.seconds = (run.ended_at - run.started_at).total_seconds()
    unrecorded = [call for call in transcript.calls if call.replay == "unrecorded"]
    result.unrecorded = [{"name": call.name, "arguments": call.arguments} for call in unrecorded]
    # A parent goes on after its subagent has failed, and its answer then says nothing about it either.
    if broken := [each for each in (run, *transcript.subagents) if each.error_code in NOT_THE_AGENTS_FAULT]:
        could_not_run(result, broken[0].error_code, broken[0].error)
        return
    if run.status == Run.Status.CANCELLED:
        could_not_run(result, "cancelled", _("It was stopped."))
        return
    if run.status == Run.Status.FAILED:
        result.status, result.error_code, result.error = Status.FAILED, run.error_code, run.error
    else:
        result.checks = clean_json(expectations.check_all(case, transcript))
        _decide(result)
    # After a call that the case knows nothing of, the model went on from an error that production would not give.
    unforeseen = [call for call in unrecorded if not any(call.name == each.name for each in case.expect.calls)]
    if unforeseen and not any(check["kind"] == "no_calls" and not check["passed"] for check in result.checks):
        names = ", ".join(dict.fromkeys(call.name for call in unforeseen))
        could_not_run(result, "not_recorded", _("No result was recorded for its call of %s.") % names)
        result.checks = [check for check in result.checks if check["kind"] != "judge"]


def add_judgement(result: Result, judge: Run | None) -> None:
    check = _open_check(result)
    assert check is not None
    models = judge.steps.order_by("seq").values_list("model", flat=True) if judge else None
    check["model"] = (models is not None and models.last()) or "-"
    if judge and (verdict := judge.output):
        check["passed"], check["reason"] = verdict.passed, clean_json(verdict.reason[:REASON_CHARS])
    else:
        check["reason"] = _("The judge gave no verdict. %s") % (judge.error if judge else "")
    _decide(result)


def question_for_judge(result: Result, transcript: Transcript) -> str:
    """As JSON, so that no text of the conversation can pass for the statement."""
    check = _open_check(result)
    assert check is not None
    case: CaseSpec = result.case.spec
    earlier = [{"role": turn.role, "text": turn.text[:JUDGED_CHARS]} for turn in case.history if turn.text]
    calls = [
        {
            "name": call.name,
            "arguments": call.arguments,
            "result": json.dumps(call.result, ensure_ascii=False)[:JUDGED_CHARS],
        }
        for call in transcript.calls
    ]
    question = {
        "conversation": [*earlier, {"role": "user", "text": case.prompt}],
        "tool_calls": calls,
        "answer": transcript.answer,
        "statement": check["expected"],
    }
    return json.dumps(question, ensure_ascii=False)


def _open_check(result: Result) -> Check | None:
    return next((check for check in result.checks if check.get("model") == ""), None)


def _decide(result: Result) -> None:
    if _open_check(result):
        result.status = Status.JUDGING
    elif any(check["passed"] is False for check in result.checks):
        result.status = Status.FAILED
    elif unchecked := [check for check in result.checks if check["passed"] is None]:
        could_not_run(result, "not_checked", unchecked[0]["reason"])
    else:
        result.status = Status.PASSED
