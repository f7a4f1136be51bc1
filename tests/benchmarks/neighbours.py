"""Another person's time to a reply while somebody else loads the site, against that time on an idle site."""

import asyncio
import statistics
import time

from django.db import connection

from agentenkit.models import Run, ToolCall
from tests.benchmarks import load, servers
from tests.benchmarks.driving import connect, prompt, scaled
from tests.benchmarks.host.agents import Delegator, Helper, Neighbour
from tests.benchmarks.tables import Row
from tests.support.waiting import eventually

REPLIES = 12
PAUSE_SECONDS = 0.2
DONE = {"words": 2}


def calls(count, name, **args):
    return {"calls": [{"name": name, "args": args}] * count}


# Two model calls and a tool that makes one query.
QUICK = [calls(1, "slow", seconds=0), {"words": 10}]


def send(site, user, *script):
    async def submit():
        async with connect(site, "json", agent=Neighbour.name, user=user) as client:
            await client.submit(prompt(script))

    asyncio.run(submit())


def tools(site):
    send(site, 0, calls(8, "hung", seconds=30), DONE)
    eventually(lambda: ToolCall.objects.filter(reason=ToolCall.Reason.INTERRUPTED).count() == 8)
    send(site, 1, calls(8, "slow", seconds=13), DONE)


def background(site):
    for _ in range(60):
        Neighbour.enqueue(prompt([calls(1, "slow", seconds=3), DONE]))
    # This process has no broker, so a sweeper wakes them.
    eventually(lambda: Run.objects.filter(background=True, status=Run.Status.RUNNING).count() >= 16)


def subagents(site):
    leaves = calls(20, Helper.name, task=prompt([{"words": 20, "delay": 3}]))
    send(site, 0, calls(20, Delegator.name, task=prompt([leaves, DONE])), DONE)


CASES = {"8 hung tools and 8 slow ones": tools, "60 background runs": background, "20 x 20 subagents": subagents}


def replies(site, count):
    """Each reply's time in ms, and how busy the site's core was meanwhile."""
    times, cpu, began = [], load.cpu_ms(site.pids), time.monotonic()
    for number in range(count):
        time.sleep(PAUSE_SECONDS)

        async def timed(user=2 + number):
            async with connect(site, "json", agent=Neighbour.name, user=user) as client:
                sent = time.monotonic()
                await load.ask(client.send, QUICK)
                return 1000 * (time.monotonic() - sent)

        times.append(asyncio.run(timed()))
    return times, (load.cpu_ms(site.pids) - cpu) / (time.monotonic() - began) / 1000


def neighbours(model_url, options):
    count = scaled(REPLIES, options, least=2)
    for name, start in CASES.items():
        # A site for each, since a tool cannot be stopped. The script of the subagents is a long prompt.
        with servers.ours(model_url, users=2 + count, agentenkit={"MAX_PROMPT_CHARS": 100_000}) as site:
            replies(site, 2)
            idle = statistics.median(replies(site, count)[0])
            start(site)
            times, busy = replies(site, count)
            working = Run.objects.filter(status__in=[Run.Status.QUEUED, Run.Status.RUNNING])
            assert working.exists(), f"the {name} ended too soon"
            # Otherwise the worker would wait for its tools before it exits.
            site.workers[0].kill()
            connection.close()
        median = statistics.median(times)
        result = f"{median:.0f} ms, against {idle:.0f} when idle; {max(times):.0f} at worst; the core {busy:.0%} busy"
        yield Row(f"time to a reply beside {name}", result, "twice that at most", median <= 2 * idle)
