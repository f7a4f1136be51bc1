"""People, crashes, deploys and sweeps in any order. After each move the promises hold, and every tab shows the same."""

import uuid
from collections import defaultdict
from contextlib import suppress
from contextvars import Context
from datetime import timedelta
from unittest.mock import patch

import pytest
from django.utils import timezone
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine

from agentenkit import Refused, actions, bus, feed, testing
from agentenkit.actions import hand_overs
from agentenkit.db.clock import database_time
from agentenkit.engine import fault_points
from agentenkit.engine.runner import advance
from agentenkit.feed.entries import PAGE_MESSAGES
from agentenkit.models import Message, Run, Step, Thread, ToolCall
from agentenkit.ui.cards import Card
from agentenkit.worker import sweeper
from tests.agents.faults import TOOLS, Clerk, Helper, Trace, release
from tests.faults.plans import plan, use
from tests.faults.promises import check_promises, starts_of
from tests.faults.views import Tab
from tests.support.console import make_operator
from tests.support.users import make_user
from tests.testapp.models import Effect

CALLS = st.lists(st.sampled_from([tool.name for tool in TOOLS]), min_size=1, max_size=3)
TURNS = st.tuples(st.lists(CALLS, max_size=2), st.booleans(), st.sampled_from(["Done, at last.", {"fault": 400}]))
# The index of the fault point, in the order that a worker reaches them.
MOMENTS = st.integers(1, 9)
MANAGER = "testapp.approve_refund"


class Conversation(RuleBasedStateMachine):
    @initialize(network=st.booleans(), turn=TURNS)
    def begin(self, network, turn):
        self.user, self.place, self.trace = make_user(), "network" * network, Trace()
        self.manager, self.account = make_user(MANAGER), Effect.objects.create(name="account", value=0)
        self.operator = make_operator()
        # For each call, the amounts on the cards that were approved.
        self.approved = defaultdict(set)
        self.deploy(default=1, rule=True)
        first = self.plan(turn)
        self.thread_id = first.send(self.user, subject=self.account).thread_id
        self.accepted, self.finished, self.pieces = [first.prompt], {}, []
        # The prompts of the queued messages, by run.
        self.waiting = {}
        # The first tab receives all streamed text and reads after every move. The second reads only occasionally.
        self.tabs = [Tab(self.user, self.thread_id) for _ in range(2)]

    def plan(self, turn):
        steps, delegated, last = turn
        steps = [use(self.trace, *names) | {"text": "Let me see."} for names in steps]
        return plan(*steps, last, place=self.place + " subagent" * delegated)

    @property
    def runs(self):
        return Run.objects.filter(thread=self.thread_id, scheduled__isnull=True).order_by("seq")

    @property
    def steps(self):
        return Step.objects.filter(run__thread=self.thread_id)

    @property
    def cards(self):
        waiting = ToolCall.objects.filter(thread=self.thread_id, status="waiting").exclude(reason="subagent")
        return waiting.order_by("message__seq", "position")

    def take_stock(self):
        """Once a move, since Hypothesis asks every precondition several times."""
        runs = list(self.runs)
        self.run = [run for run in runs if not run.root_id][-1]
        self.queued = next((run for run in runs if run.status == "QUEUED"), None)
        self.handed_over = Thread.objects.get(pk=self.thread_id).handed_over
        self.held, self.asks = any(run.worker for run in runs), self.cards.exists()
        # A snapshot holds one page, and a tab all that it has seen.
        self.has_room = Message.objects.filter(thread=self.thread_id, superseded=False).count() < PAGE_MESSAGES - 10
        return runs

    def attempt(self, action, *, allowed_in=("COMPLETED", "CANCELLED", "FAILED"), with_person=False):
        """An action is taken in these states, and in any other refused with nothing changed."""
        before = Thread.objects.get(pk=self.thread_id)
        if with_person if before.handed_over else before.status in allowed_in:
            return action()
        with pytest.raises(Refused):
            action()
        assert Thread.objects.get(pk=self.thread_id).seq == before.seq
        return None

    @precondition(lambda self: self.has_room)
    @rule(turn=TURNS, edit=st.none() | st.integers(0, 3))
    def send_or_edit(self, turn, edit):
        planned, asked = self.plan(turn), list(self.asked())
        kept = len(asked) if edit is None else edit % len(asked)
        options = {"thread_id": self.thread_id, "edit_message_id": None if edit is None else asked[kept].pk}
        if self.attempt(lambda: planned.send(self.user, **options), with_person=edit is None):
            self.accepted[kept:] = [planned.prompt]

    @precondition(lambda self: self.has_room and len(self.waiting) < 3)
    @rule(turn=TURNS, if_busy=st.sampled_from(["queue", "queue", "interrupt"]))
    def write_at_any_time(self, turn=((), False, "Done, at last."), if_busy="queue"):
        planned = self.plan(turn)
        options = {"thread_id": self.thread_id, "if_busy": if_busy, "client_message_id": str(uuid.uuid4())}
        run = planned.send(self.user, **options)
        assert planned.send(self.user, **options) == run
        self.waiting[run.pk] = planned.prompt

    @precondition(lambda self: self.waiting)
    @rule(last=st.booleans())
    def remove_queued(self, last):
        run_id = list(self.waiting)[-last]
        actions.remove_queued(self.user, self.thread_id, run_id)
        del self.waiting[run_id]

    @rule()
    def stop(self):
        self.attempt(lambda: actions.stop(self.user, self.thread_id), allowed_in=Run.Status.values[:3])

    @precondition(lambda self: self.run.status in ("CANCELLED", "FAILED", "COMPLETED"))
    @rule()
    def retry(self):
        self.attempt(lambda: actions.retry(self.user, self.thread_id), allowed_in=("CANCELLED", "FAILED"))

    @precondition(lambda self: self.run.status != "QUEUED")
    @rule()
    def regenerate(self):
        self.attempt(lambda: actions.regenerate(self.user, self.thread_id))

    @precondition(lambda self: self.has_room and not self.handed_over)
    @rule()
    def take_over(self):
        # In a context of its own, since in the middle of a run it stands for another process.
        Context().run(hand_overs.hand_over, self.thread_id, operator=self.operator)
        self.steps_before = self.steps.count()

    @precondition(lambda self: self.handed_over)
    @rule(reply=st.booleans(), expire=st.booleans())
    def hand_back(self, reply, expire):
        thread = Thread.objects.get(pk=self.thread_id)
        if reply:
            thread.reply(self.operator, "Let me help.")
        unanswered = thread.unanswered
        if expire:
            Thread.objects.filter(pk=thread.pk).update(hand_back_at=timezone.now())
            hand_overs.expire_overdue()
        else:
            thread.hand_back()
        thread.refresh_from_db()
        assert (thread.handed_over, thread.status) == (False, "QUEUED" if unanswered else "COMPLETED")

    @precondition(lambda self: self.asks)
    @rule(last=st.booleans(), answer=st.sampled_from(["approve", "approve", "edit", "reject", "nothing"]))
    def respond(self, last, answer):
        card = self.cards.last() if last else self.cards.first()
        if answer == "nothing":
            self.cards.filter(pk=card.pk).update(expires_at=timezone.now() - timedelta(seconds=1))
            self.runs.filter(pk=card.run_id, status=Run.Status.WAITING).update(next_wake_at=database_time(-1))
            sweeper.handle_deadlines()
            return
        edited = card.arguments | {"amount": 7} if answer == "edit" and card.reason == "approval" else None
        person = self.manager if card.permission else self.user
        shown = 7 if edited else Card(card).arguments.get("amount", self.default)
        with suppress(Refused):
            card.respond(person, approved=answer != "reject", arguments=edited)
            self.approved[card.pk].add(shown)
        with pytest.raises(Refused):
            card.respond(person)

    @precondition(lambda self: self.asks)
    @rule(default=st.integers(1, 4), rule=st.sampled_from([True, MANAGER]))
    def deploy(self, default, rule):
        self.default, self.rule, tools = default, rule, release(default=default, rule=rule)
        Helper.tools, Clerk.tools = tools, [*tools, Helper]

    @precondition(lambda self: self.asks)
    @rule(default=st.integers(2, 4), rule=st.sampled_from([True, MANAGER]))
    def approve_all_then_deploy_and_work(self, default, rule):
        for _card in range(self.cards.count()):
            self.respond(last=False, answer="approve")
        self.deploy(default, rule)
        self.take_stock()
        if self.queued:
            self.advance()

    @precondition(lambda self: self.queued)
    @rule()
    def work_through_a_database_error(self):
        self.trace.stumbles.touch()
        self.advance()
        self.trace.stumbles.unlink(missing_ok=True)

    @precondition(lambda self: self.queued and not self.held)
    @rule()
    def work_while_deactivated(self):
        account, starts = type(self.user).objects.filter(pk=self.user.pk), self.trace.starts
        account.update(is_active=False)
        advance(self.queued.thread_id, self.queued.pk)
        account.update(is_active=True)
        assert self.trace.starts == starts, "A tool ran for a deactivated user"

    @precondition(lambda self: self.queued)
    @rule()
    def work(self):
        self.advance()

    @precondition(lambda self: self.queued)
    @rule(at=MOMENTS)
    def crash(self, at):
        def die():
            raise fault_points.Crash

        with suppress(fault_points.Crash):
            self.advance(at, die)

    @precondition(lambda self: self.queued)
    @rule(at=MOMENTS, move=st.sampled_from(["stop", "sweep", "write_at_any_time", "take_over"]))
    def interfere(self, at, move):
        """A stop, a message or an operator while the worker works, or a recovery from one that is only slow."""
        self.advance(at, getattr(self, move))

    def advance(self, at=None, happen=None):
        passed = []

        def hook(point, run):
            passed.append(point)
            if point == "model_answered":
                self.tabs[0].catch_up(self.pieces)
            # Here an atomic tool's transaction is open, and would take the other's move with it.
            if len(passed) == at and (point != "tool_returned" or happen.__name__ == "die"):
                happen()

        def overhear(publisher, item, now):
            self.pieces += [item] * isinstance(item, bus.Piece)

        run, earlier = self.queued, len(self.trace.starts)
        with patch.object(fault_points, "hooks", [hook]), patch.object(bus.publishing.Publisher, "add", overhear):
            advance(run.thread_id, run.pk)
        if self.rule == MANAGER:
            ran = ToolCall.objects.filter(pk__in=[start["key"] for start in self.trace.starts[earlier:]])
            approvers = {call.decided_by for call in ran.filter(name__startswith="approved_")}
            assert approvers <= {self.manager, None}, "A call ran under a rule that is no longer in force"

    @precondition(lambda self: self.held)
    @rule()
    def sweep(self):
        testing.recover(self.run)

    @precondition(lambda self: self.run.status != "QUEUED")
    @rule(reconnect=st.booleans())
    def look(self, reconnect):
        for tab in self.tabs if reconnect else ():
            tab.connect()
        self.check_tab(self.tabs[1])

    def asked(self):
        own = Message.objects.filter(thread=self.thread_id, role="user", parent_call=None, superseded=False)
        return own.order_by("seq")

    def check_tab(self, tab):
        tab.catch_up()
        # Words that a dead worker never saved stay on the page until the run is recovered.
        if not self.held:
            tab.check_is_current()

    @invariant()
    def the_promises_hold(self):
        check_promises(self.thread_id)
        queued = [entry.text for entry in feed.snapshot(self.user, self.thread_id).status.queued]
        asked = [message.text for message in self.asked()]
        assert asked + queued == self.accepted + list(self.waiting.values()), "A message was lost, doubled or moved"
        self.accepted, self.waiting = asked, dict(list(self.waiting.items())[len(asked) - len(self.accepted) :])
        closed = ToolCall.objects.filter(thread=self.thread_id, ended_at__isnull=False)
        now = {call.pk: (call.status, call.attempt, call.result) for call in closed}
        assert self.finished.items() <= now.items(), "A finished call changed"
        self.finished = now
        assert {run.error_code for run in self.take_stock()} <= {"", "model_rejected", "crashed", "forbidden"}
        assert not self.handed_over or self.steps.count() == self.steps_before, (
            "A model was called for a person's thread"
        )
        calls = ToolCall.objects.filter(thread=self.thread_id)
        for call in calls.filter(name__startswith="approved_"):
            assert {start["amount"] for start in starts_of(call)} <= self.approved[call.pk], "No card showed that"
        paid = Effect.objects.filter(name="atomic", key__in=[str(call.pk) for call in calls])
        self.account.refresh_from_db()
        assert self.account.value == sum(each.value for each in paid), "A write to the subject was lost or repeated"
        self.check_tab(self.tabs[0])

    def teardown(self):
        """Every run ends."""
        while (run := Thread.objects.get(pk=self.thread_id).run).active:
            testing.resume(run)
            while card := self.cards.first():
                self.cards.update(expires_at=timezone.now())
                self.runs.filter(pk=card.run_id).update(next_wake_at=database_time(-1))
                sweeper.handle_deadlines()
                testing.finish(run)
            assert not run.active
        assert not [each for each in run.thread.runs.all() if each.active]
        self.the_promises_hold()
        self.check_tab(self.tabs[1])


@pytest.mark.django_db
def test_the_promises_hold_after_any_moves(configure, monkeypatch):
    for agent in (Clerk, Helper):
        monkeypatch.setattr(agent, "tools", agent.tools)
    configure(MAX_SENDS_PER_MINUTE=1000, RETRY_SECONDS=0.001)
    # Shrinking a failure would take many minutes, and its moves are few enough to read.
    limits = settings(max_examples=14, stateful_step_count=25, phases=[Phase.generate], database=None, deadline=None)
    run_machine(seed(1)(Conversation), settings=settings(limits, suppress_health_check=list(HealthCheck)))
