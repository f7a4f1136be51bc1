"""Runs with tools and approvals on three workers, while something breaks every few seconds.

`make chaos` plays 1,000. The seed fixes the runs and the order of the faults, but not the moments at which they land.
"""

import os
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random

import pytest
import requests
from django.db import connection

from agentenkit.models import Event, Run, Step, ToolCall
from tests.agents.faults import TOOLS, Trace
from tests.faults.fleets import LEASE
from tests.faults.monkey import Monkey
from tests.faults.plans import PLACES, plan, use
from tests.faults.promises import check_ran_as_planned, starts_of
from tests.faults.views import View
from tests.support.users import make_user
from tests.testapp.models import Effect

pytestmark = pytest.mark.once

RUNS = int(os.environ.get("CHAOS_RUNS", "40"))
SEED = int(os.environ.get("CHAOS_SEED", "1"))
CLIENTS = max(20, RUNS // 20)
STUCK_SECONDS = 240


def random_plan(random):
    def tools():
        names = random.choices([tool.name for tool in TOOLS], k=random.randint(1, 2))
        return use(Trace(), *names, seconds=round(random.uniform(0, 1), 2)) | {"text": "Let me see."}

    steps = [tools() for _ in range(random.randint(1, 2))]
    place = random.choice(["saver", *PLACES, "subagent in a network"])
    return plan(*steps, {"words": random.randint(20, 80), "rate": 50}, place=place)


class Client:
    """Sends a message, follows its run on the event stream and answers its cards, through the API alone."""

    def __init__(self, planned):
        self.plan, self.view, self.answered, self.thread_id = planned, View(), set(), None

    def converse(self, sessions):
        self.http, self.deadline = sessions.pop(), time.monotonic() + STUCK_SECONDS
        try:
            message = {"agent": self.plan.agent, "prompt": self.plan.prompt, "clientMessageId": uuid.uuid4().hex}
            self.thread_id = self.insist("POST", "run", [202], json=message)["threadId"]
            self.view.follow(self.http, self.thread_id, self.going_on)
            self.view.check_equals(self.insist("GET", "history", [200], params={"threadId": self.thread_id}))
        finally:
            sessions.append(self.http)

    def going_on(self):
        assert time.monotonic() < self.deadline, f"Stuck while {self.view.state}"
        for card in self.view.pending:
            if (version := (card["toolCallId"], card["version"])) not in self.answered:
                self.answered.add(version)
                # An interrupted plain tool is always rejected here, so none may start twice.
                answer = {"toolCallId": card["toolCallId"], "approved": card["reason"] == "approval"}
                about = {"threadId": self.thread_id, "version": card["version"]}
                self.insist("POST", "respond", [200, 409], json=answer | about)
        return not self.view.ended

    def insist(self, method, route, statuses, **options):
        while time.monotonic() < self.deadline:
            with suppress(requests.RequestException):
                response = self.http.request(method, f"/api/agent/{route}", **options)
                if response.status_code < 500:
                    assert response.status_code in statuses, response.text
                    return response.json()
            time.sleep(0.3)
        raise AssertionError(f"The site never answered {route}")


def figures():
    calls = list(ToolCall.objects.exclude(name="faults_helper"))
    plain = [len(starts_of(call)) for call in calls if call.guarantee == "plain"]
    atomic = [call for call in calls if call.guarantee == "atomic"]
    return {
        "runs": Run.objects.filter(root=None).count(),
        "completed": Run.objects.filter(root=None, status="COMPLETED").count(),
        "in networks": Run.objects.filter(agent="faults_desk").count(),
        "subagent runs": Run.objects.exclude(root=None).count(),
        "approvals": Event.objects.filter(type="HITL_RESPONSE", data__approved=True).count(),
        "answers cut off and replaced": Step.objects.filter(status="abandoned").count(),
        "atomic calls": len(atomic),
        "atomic calls begun again": sum(call.attempt > 1 for call in atomic),
        "atomic effects": Effect.objects.filter(name="atomic").count(),
        "runs with on_output": Run.objects.exclude(agent="faults_clerk").count(),
        "outputs saved": Effect.objects.filter(name="output").count(),
        "plain calls": len(plain),
        "plain calls interrupted": Event.objects.filter(data__reason="interrupted").count(),
        "plain calls begun twice": sum(starts > 1 for starts in plain),
    }


def test_no_run_is_lost_and_no_effect_doubled_while_everything_breaks(make_site):
    site = make_site(mode="production", workers=3, agentenkit={"LEASE_SECONDS": LEASE})
    random, began = Random(SEED), time.monotonic()
    sessions = [site.http(make_user()) for _ in range(CLIENTS)]
    clients = [Client(random_plan(random)) for _ in range(RUNS)]
    monkey = Monkey(site, random)
    connection.close()
    with ThreadPoolExecutor(CLIENTS) as pool:
        conversations = [pool.submit(client.converse, sessions) for client in clients]
        monkey.play(lambda: not all(each.done() for each in conversations))
    site.postgres.wait_until_ready()
    # A thawed worker's pending writes are committed or refused before it exits.
    for worker in site.workers:
        worker.terminate() if worker.is_ready() else worker.kill()
    for worker in site.workers:
        worker.wait()

    problems = []
    for client, conversation in zip(clients, conversations, strict=True):
        try:
            conversation.result()
            check_ran_as_planned(client.thread_id, client.plan)
        except AssertionError as error:
            problems.append(f"{client.thread_id}: {error}")
    found = figures()
    report = {"seed": SEED, "seconds": round(time.monotonic() - began), **found, "problems": len(problems)}
    report |= {"faults": monkey.faults.total(), **dict(sorted(monkey.faults.items()))}
    print("", *(f"{name:32}{value:>6}" for name, value in report.items()), sep="\n")
    assert not problems, "\n".join(problems)
    assert (found["runs"], found["completed"], found["plain calls begun twice"]) == (RUNS, RUNS, 0)
    assert found["atomic effects"] == found["atomic calls"]
    assert found["outputs saved"] == found["runs with on_output"]
