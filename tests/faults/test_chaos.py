"""Conversations on three workers, while something breaks every few seconds.

`make chaos` plays 1,000. The seed fixes them and the order of the faults, but not the moments at which those land.
"""

import os
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest
from django.db import connection

from agentenkit.models import AuditRecord, Delivery, Event, Run, Step, ToolCall
from tests.agents.faults import TOOLS
from tests.faults.clients import OneRun, Queuer, RecordWriter, Takeover
from tests.faults.fleets import LEASE
from tests.faults.monkey import Monkey
from tests.faults.promises import starts_of
from tests.support.users import make_user
from tests.support.waiting import eventually
from tests.testapp.models import Effect

pytestmark = pytest.mark.once

RUNS = int(os.environ.get("CHAOS_RUNS", "40"))
SEED = int(os.environ.get("CHAOS_SEED", "1"))
CLIENTS = max(20, RUNS // 20)
KINDS = [*[OneRun] * 7, Queuer, Takeover, RecordWriter]
WRITES = ["testapp.add_effect", "testapp.change_effect", "testapp.delete_effect"]
MODERATES = ["agentenkit.view_thread", "agentenkit.read_transcript", "agentenkit.moderate_thread"]


def figures():
    calls = list(ToolCall.objects.filter(name__in=[tool.name for tool in TOOLS]))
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
        "takeovers": AuditRecord.objects.filter(action="handed_back").count(),
        "record changes": ToolCall.objects.filter(name__contains="_record", status="done").count(),
        "outputs saved": Effect.objects.filter(name="output").count(),
        "plain calls": len(plain),
        "plain calls interrupted": Event.objects.filter(data__reason="interrupted").count(),
        "plain calls begun twice": sum(starts > 1 for starts in plain),
    }


def test_no_run_is_lost_and_no_effect_doubled_while_everything_breaks(make_site):
    site = make_site(mode="production", workers=3, agentenkit={"LEASE_SECONDS": LEASE})
    random, began = Random(SEED), time.monotonic()
    sessions = [
        (site.http(make_user(*WRITES)), site.http(make_user(*MODERATES, is_staff=True))) for _ in range(CLIENTS)
    ]
    clients = [KINDS[number % len(KINDS)](random) for number in range(RUNS)]
    monkey = Monkey(site, random)
    connection.close()
    with ThreadPoolExecutor(CLIENTS) as pool:
        conversations = [pool.submit(client.converse, sessions) for client in clients]
        monkey.play(lambda: not all(each.done() for each in conversations))
    site.postgres.wait_until_ready()
    eventually(lambda: not Delivery.objects.exists())
    # A thawed worker's pending writes are committed or refused before it exits.
    for worker in site.workers:
        worker.terminate() if worker.is_ready() else worker.kill()
    for worker in site.workers:
        worker.wait()

    problems = []
    for client, conversation in zip(clients, conversations, strict=True):
        try:
            conversation.result()
            client.check()
        except AssertionError as error:
            problems.append(f"{client.thread_id}: {''.join(traceback.format_exception(error))}")
    found = figures()
    report = {"seed": SEED, "seconds": round(time.monotonic() - began), **found, "problems": len(problems)}
    report |= {"messages that were queued": sum(client.queued for client in clients)}
    report |= {"faults": monkey.faults.total(), **dict(sorted(monkey.faults.items()))}
    print("", *(f"{name:32}{value:>6}" for name, value in report.items()), sep="\n")
    assert not problems, "\n".join(problems)
    runs = sum(client.runs for client in clients)
    assert (found["runs"], found["completed"], found["plain calls begun twice"]) == (runs, runs, 0)
    assert found["atomic effects"] == found["atomic calls"]
