"""Starts runs in every state on a real site, each followed by a client, so that one fault hits them all."""

from dataclasses import dataclass

from agentenkit.models import Run, Step, ToolCall
from tests.agents.faults import KINDS, Trace
from tests.faults.plans import PLACES, Plan, plan, use
from tests.faults.promises import check_ran_as_planned, starts_of
from tests.faults.views import Watcher
from tests.support.users import make_user
from tests.support.waiting import eventually

LEASE = 3
# Stalls halfway until the worker disconnects. The next request gets the whole answer.
STALLS = {"words": 60, "fault": "stall", "times": 1}
FLOWS = {"words": 200, "rate": 50}


@dataclass
class Member:
    plan: Plan
    thread_id: str
    watcher: Watcher

    @property
    def runs(self):
        return Run.objects.filter(thread=self.thread_id)

    @property
    def run(self):
        return self.runs.get(root=None)

    @property
    def calls(self):
        return ToolCall.objects.filter(thread=self.thread_id).exclude(name="faults_helper")


class Fleet:
    all = []

    def __init__(self, site):
        self.site, self.user, self.members = site, make_user(), []
        self.http, self.trace = site.http(self.user), Trace(held=True)
        self.all.append(self)

    @classmethod
    def disband_all(cls):
        while cls.all:
            fleet = cls.all.pop()
            fleet.trace.release()
            for member in fleet.members:
                member.watcher.closed = True

    def send(self, *steps, place="alone"):
        planned = plan(*steps, place=place)
        response = self.http.post("/api/agent/run", json={"agent": planned.agent, "prompt": planned.prompt})
        assert response.status_code == 202, response.text
        thread_id = response.json()["threadId"]
        self.members.append(Member(planned, thread_id, Watcher(self.site.http(self.user), thread_id)))
        return self.members[-1]

    def launch(self, answer=STALLS):
        """In each place, a run that streams and one that is in a tool of each kind; and one that waits."""
        self.waiting = self.send(use(Trace(), "approved_plain"), "Done")
        self.in_tools = [self.send(use(self.trace, kind), "Done", place=place) for place in PLACES for kind in KINDS]
        eventually(lambda: len(self.trace.starts) == len(self.in_tools))
        eventually(lambda: self.waiting.run.status == Run.Status.WAITING)
        self.streaming = [self.send(use(Trace(), "plain"), answer, place=place) for place in PLACES]
        for member in self.streaming:
            eventually(lambda member=member: "depot" in str(member.watcher.entries.copy()))
        return self

    def cards(self, reason):
        return ToolCall.objects.filter(thread__user=self.user, status="waiting", reason=reason)

    def abandoned_steps(self):
        return Step.objects.filter(run__user=self.user, status="abandoned")

    def tool_starts(self):
        """How often the held tools began, by kind."""
        calls = [member.calls.get() for member in self.in_tools]
        return {kind: {len(starts_of(call)) for call in calls if call.name == kind} for kind in KINDS}

    def answer(self, reason, *, approved):
        for card in self.cards(reason):
            body = {"threadId": str(card.thread_id), "toolCallId": str(card.pk), "approved": approved}
            assert self.http.post("/api/agent/respond", json=body).json() == {"delivered": True}

    def land(self, members=None):
        """Let the tools finish and approve what waits for that. Each run must complete, and its client show it."""
        self.trace.release()
        self.answer("approval", approved=True)
        for member in members or self.members:
            eventually(lambda member=member: not member.run.active, timeout=60)
            check_ran_as_planned(member.thread_id, member.plan)
            eventually(lambda member=member: member.watcher.ended or member.watcher.error)
            if member.watcher.error:
                raise member.watcher.error
            member.watcher.check_equals(self.history(member))

    def history(self, member):
        return self.http.get("/api/agent/history", params={"threadId": member.thread_id}).json()
