"""A crash at each named point, and a lost connection at each commit, in this process."""

from collections import Counter
from itertools import groupby, product
from typing import get_args

import pytest
from django.db import OperationalError, connection
from django.db.backends.base.base import BaseDatabaseWrapper

from agentenkit import actions, signals, testing
from agentenkit.engine import fault_points
from agentenkit.engine.lease_renewer import draining
from agentenkit.engine.runner import advance
from agentenkit.models import Run, Step
from agentenkit.transitions.change import Change
from tests.agents.faults import KINDS, Trace
from tests.faults.plans import PLACES, plan, use
from tests.faults.promises import check_promises, check_ran_as_planned, starts_of
from tests.faults.views import Tab

pytestmark = pytest.mark.django_db(transaction=True)

OUTPUT_POINTS = {"output_starting", "output_returned", "output_committed"}
NEVER_REACHED = {
    "alone": {"routed", "parking", *OUTPUT_POINTS},
    "network": {"parking"},
    "subagent": {"routed"},
    "approval": {"routed", *OUTPUT_POINTS},
    "saver": {"routed", "parking"},
}


def approve_all(run, user):
    while waiting := run.thread.calls.filter(status="waiting", reason__in=["approval", "interrupted"]).first():
        waiting.respond(user)
        testing.finish(run)


@pytest.fixture
def crash_everywhere(monkeypatch, user):
    """Plays a plan once for each time that it reaches a fault point, with a crash there."""

    def play(planned, crash_at):
        passed = []

        def hook(point, run):
            passed.append(point)
            if len(passed) == crash_at:
                raise fault_points.Crash

        monkeypatch.setattr(fault_points, "hooks", [hook])
        run = planned.send(user)
        try:
            approve_all(testing.finish(run), user)
        except fault_points.Crash:
            check_promises(run.thread_id)
            approve_all(testing.resume(run), user)
        check_ran_as_planned(run.thread_id, planned)
        return run, passed

    def everywhere(make_plan):
        _run, points = play(make_plan(), None)
        for number, point in enumerate(points, 1):
            yield point, play(make_plan(), number)[0]

    return everywhere


@pytest.mark.parametrize(("place", "kind"), [*product([*PLACES, "approval"], KINDS), ("saver", "atomic")])
def test_a_crash_at_any_point_loses_nothing_and_repeats_only_what_may_be(crash_everywhere, kind, place):
    name = f"approved_{kind}" if place == "approval" else kind
    crashed_at = set()
    for point, run in crash_everywhere(lambda: plan(use(Trace(), name), "Done", place=place)):
        crashed_at.add(point)
        call = run.thread.calls.get(name=name)
        asked = run.thread.events.filter(call_id=call.pk, type="INPUT_REQUIRED", data__reason="interrupted").count()
        assert call.status == "done"
        assert len(starts_of(call)) == 1 or point == "tool_returned"
        assert asked <= (kind == "plain" and point in ("answer_committed", "tool_starting", "tool_returned"))
        abandoned = Step.objects.filter(run__thread=run.thread, status="abandoned").count()
        assert abandoned == (point in ("model_started", "model_answered"))
    assert set(get_args(fault_points.Point)) - crashed_at == NEVER_REACHED[place]


def test_a_plain_tool_that_was_cut_off_is_not_repeated_unless_someone_approves(user):
    planned = plan(use(trace := Trace(), "plain"), "Done")
    run = testing.resume(testing.crash(planned.send(user), at="tool_returned"))
    assert (run.status, testing.pending(run).reason, len(trace.starts)) == ("WAITING_FOR_INPUT", "interrupted", 1)
    testing.reject(run, user)
    assert (run.calls.get().status, len(trace.starts)) == ("unknown", 1)
    check_ran_as_planned(run.thread_id, planned)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("reconnects", [False, True])
def test_a_tab_that_saw_half_an_answer_has_the_whole_one_alone_when_it_hears_of_the_end(user, place, reconnects):
    run = plan("The whole answer", place=place).send(user)
    testing.crash(run, at="model_answered", skip=place != "alone")
    Step.objects.filter(status="running").update(draft_text="Half")
    tab = Tab(user, run.thread_id)
    tab.catch_up()
    assert "Half" in tab.entries.values()
    testing.resume(run)
    if reconnects:
        tab.connect()
    for line in tab.lines():
        if not tab.ended:
            tab.read(line)
    tab.check_is_current()


def test_crashes_are_forgiven_with_each_step_gained(user):
    planned = plan(use(Trace(), "atomic"), use(Trace(), "atomic"), "Done")
    run = planned.send(user)
    for skip in (0, 0, 1, 0, 1, 0):
        testing.recover(testing.crash(run, at="model_started", skip=skip))
    check_ran_as_planned(testing.finish(run).thread_id, planned)


def name_of(events):
    """The same for a transition that is made again. An atomic tool's result comes again under a later number."""
    return next((event.call_id for event in events if event.type == "TOOL_CALL_RESULT"), events[0].seq)


@pytest.fixture(params=["landed", "lost"])
def unsure_commits(request, monkeypatch):
    """Lose the connection in each transition's first commit, before or after it succeeds. Return those transitions."""
    commit, save, broken, saved = BaseDatabaseWrapper._commit, Change.save, set(), {}

    def remember(change):
        save(change)
        saved[change.writes.connection] = change

    def break_off(self):
        change = saved.pop(self, None)
        if not (change and change.events) or (name := name_of(change.events)) in broken:
            return commit(self)
        broken.add(name)
        if request.param == "landed":
            commit(self)
        if self.vendor == "postgresql":
            self.connection.close()
        # SQLite has no connection to lose, and this is the one error of its that is tried again.
        raise OperationalError("database is locked")

    def begin():
        monkeypatch.setattr(Change, "save", remember)
        monkeypatch.setattr(BaseDatabaseWrapper, "_commit", break_off)
        return broken

    return begin


@pytest.fixture
def ended():
    runs = Counter()

    def count(run, **kwargs):
        runs[run.pk] += 1

    signals.run_ended.connect(count)
    yield runs
    signals.run_ended.disconnect(count)


def again_if_unsure(action):
    """Retry, like a client whose request failed."""
    try:
        return action()
    except OperationalError:
        connection.close()
        return action()


@pytest.mark.parametrize("place", [*PLACES, "saver", "subagent in a network"])
def test_each_write_counts_once_when_no_commit_is_confirmed(unsure_commits, ended, configure, user, place):
    configure(RETRY_SECONDS=0.01)
    trace = Trace()
    steps = [use(trace, kind) for kind in KINDS] + [use(trace, "approved_plain") | {"fault": 500, "times": 1}]
    planned = plan(*steps, "Done", place=place)
    broken = unsure_commits()
    run = testing.finish(again_if_unsure(lambda: planned.send(user, client_message_id="first")))
    call = testing.pending(run)
    with pytest.raises(OperationalError):
        call.respond(user)
    connection.close()
    approve_all(testing.finish(run), user)

    check_ran_as_planned(run.thread_id, planned)
    transitions = groupby(run.thread.events.order_by("seq"), lambda event: event.stamp)
    assert all(name_of(list(events)) in broken for _stamp, events in transitions), "A transition was spared"
    assert ended == Counter(Run.objects.values_list("pk", flat=True))
    assert not Step.objects.filter(status="abandoned"), "A lease had to lapse"
    assert {each.epoch for each in Run.objects.filter(calls__name="plain")} == {2}
    assert [len(starts_of(each)) for each in run.thread.calls.filter(name__endswith="plain")] == [1, 1]


@pytest.mark.parametrize("ending", ["FAILED", "CANCELLED", "QUEUED"])
def test_a_run_is_given_up_once_when_no_commit_is_confirmed(unsure_commits, ended, monkeypatch, user, ending):
    run = plan({"fault": 400} if ending == "FAILED" else use(Trace(), "approved_plain")).send(user)

    def hook(point, held):
        if point == "model_answered" and ending == "CANCELLED":
            again_if_unsure(lambda: actions.stop_run(run))
        elif point == "model_answered":
            draining.begin()

    monkeypatch.setattr(fault_points, "hooks", [hook])
    monkeypatch.setattr(draining, "_flag", bytearray(1))
    unsure_commits()
    advance(run.thread_id, run.pk)
    run.refresh_from_db()
    assert (run.status, run.epoch, ended[run.pk]) == (ending, 1, ending != "QUEUED")
    check_promises(run.thread_id)
