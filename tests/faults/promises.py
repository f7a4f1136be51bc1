"""What must be true of a thread, whatever has happened to it."""

from collections import Counter

from agentenkit.models import AuditRecord, Step, Thread, ToolCall
from agentenkit.models.run import ACTIVE
from tests.agents.faults import Trace
from tests.testapp.models import Effect


def check_promises(thread_id):
    """For a thread that nothing writes to at this moment."""
    thread = Thread.objects.get(pk=thread_id)
    events = list(thread.events.order_by("seq"))
    assert [event.seq for event in events] == list(range(1, thread.seq + 1)), "The events have a gap"
    runs, calls = list(thread.runs.filter(scheduled__isnull=True)), list(thread.calls.all())
    queued = [run for run in thread.runs.all() if run.active and run.is_queued_message]
    assert len(queued) == thread.queued_messages, "The count of queued messages is wrong"
    assert not queued or thread.locked or thread.run.active, "Nothing will ever start a queued message"
    steps = list(Step.objects.filter(run__thread=thread))
    for run in runs:
        check_run(run, runs, calls, steps, events)
    for call in calls:
        check_call(call, events)
    assert set(thread.live) <= {str(step.pk) for step in steps if step.status == "running"}, "A dead answer streams"
    ended = [step for step in steps if step.status != "running"]
    assert thread.output_tokens == sum(step.output_tokens for step in ended), "Usage was lost or counted twice"


def check_run(run, runs, calls, steps, events):
    states = [event.data["state"] for event in events if event.run_id == run.pk and event.type == "STATE_CHANGE"]
    assert all(state in ACTIVE for state in states[:-1]), f"The run went on after its end: {states}"
    assert states[-1] == run.status, f"The run is {run.status}, and announced {states}"
    # The run of a message to a person is completed without being started, and one that hands over has no output.
    saves = (
        run.status == "COMPLETED"
        and bool(run.started_at)
        and not any(call.run_id == run.pk and call.name == "ask_for_person" for call in calls)
        and bool(run.definition)
        and run.definition.overrides("on_output")
    )
    outputs = Effect.objects.filter(name="output", key=str(run.pk)).count()
    emitted = sum(event.run_id == run.pk and event.data.get("name") == "saved" for event in events)
    assert outputs == emitted == saves, f"A {run.status} run has {outputs} outputs, and announced {emitted}"
    open_calls = [call for call in calls if call.run_id == run.pk and call.open]
    if not run.worker:
        assert not [step for step in steps if step.run_id == run.pk and step.status == "running"], "A step is orphaned"
        assert not [call for call in open_calls if call.status == "running"], "A call is orphaned"
    if run.active:
        children = [each for each in runs if each.active and each.parent_call_id in {call.pk for call in open_calls}]
        assert run.next_wake_at or children, "Nothing will ever wake the run"
        assert not run.suspended or any(call.status == "waiting" for call in open_calls), "The run waits for nothing"
    else:
        assert not open_calls, "An ended run has a call with no result"
        assert run.status != "FAILED" or (run.error and run.error_code), "The run failed without a reason"


def check_call(call, events):
    results = sum(event.call_id == call.pk and event.type == "TOOL_CALL_RESULT" for event in events)
    assert results == (not call.open), f"A {call.status} call has {results} results"
    if "label" not in call.arguments or call.name == "kill_worker":
        return
    starts = starts_of(call)
    approvals = list(AuditRecord.objects.filter(call_id=call.pk, action="approved").order_by("pk"))
    assert starts or call.status != ToolCall.Status.DONE, "A call is done that never ran"
    assert len(starts) <= call.attempt, "A tool ran with no attempt on record"
    if needs_approval := call.name.startswith("approved_"):
        approved = {amount_in(record.content) for record in approvals}
        assert {start["amount"] for start in starts} <= approved, "A tool ran with arguments that nobody approved"
    if call.guarantee == "atomic":
        effects = Effect.objects.filter(name="atomic", key=str(call.pk)).count()
        assert effects == (call.status == ToolCall.Status.DONE), f"A {call.status} atomic call has {effects} effects"
    elif call.guarantee == "plain":
        assert len(starts) <= len(approvals) + (not needs_approval), "A plain tool ran again, and nobody said it may"


def amount_in(approval):
    return approval["after"].get("amount") or approval["defaults"]["/amount"]


def starts_of(call):
    return [start for start in Trace(call.arguments["label"]).starts if start["key"] == str(call.pk)]


def check_ran_as_planned(thread_id, plan):
    """The thread's one turn is complete, with each of its steps and calls there exactly once."""
    check_promises(thread_id)
    thread = Thread.objects.get(pk=thread_id)
    assert (thread.run.status, thread.run.error_detail) == ("COMPLETED", "")
    answers = thread.messages.filter(role="assistant", superseded=False)
    assert Counter(answers.values_list("agent", flat=True)) == plan.answers, "A step was lost or repeated"
    done = Step.objects.filter(run__thread=thread, status="done")
    assert done.filter(kind="answer").count() == plan.answers.total(), "A step was repeated"
    assert Counter(thread.calls.values_list("name", flat=True)) == plan.calls, "A call was lost or repeated"
    assert set(thread.calls.values_list("status", flat=True)) <= {"done", "unknown"}, "A call failed"
    if plan.agent == "faults_desk":
        decisions = done.filter(kind="route").order_by("seq").values_list("decision", flat=True)
        assert (list(decisions), thread.state["routed"]) == (["faults_opener", "faults_clerk", ""], [0, 1, 2])
        assert thread.state["outputs"] == 1, "The output's write to the state was lost or repeated"
        own = thread.calls.filter(status="done", run__root=None).exclude(name="faults_helper")
        assert sorted(thread.state["calls"]) == sorted(str(call.pk) for call in own), "A write to the state was lost"
