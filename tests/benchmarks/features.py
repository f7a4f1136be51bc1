"""Features, small and large, through each interface that offers them, on inputs unlike the yardstick's."""

import asyncio
import json
import re
import statistics
import time
from typing import NamedTuple

from django.contrib.auth.models import User
from django.urls import reverse

from agentenkit.models import Run, ToolCall
from tests.benchmarks import load, servers
from tests.benchmarks.driving import connect, drain, prompt, scaled
from tests.benchmarks.tables import markdown

CLIENTS = {"page": "list", "JSON": "json", "AG-UI": "agui", "MCP": "mcp"}
INTERFACES = [*CLIENTS, "Python", "embedded", "admin"]
TOKENS = {"AUTHENTICATE": "tests.benchmarks.host.tokens.user_of"}
END = {"words": 5}


class Feature(NamedTuple):
    name: str
    script: list
    agent: str = "clerk"

    @property
    def pauses(self):
        """The seconds that the model itself takes."""
        return sum(step["words"] / step["rate"] for step in self.script if "rate" in step)

    @property
    def approvals(self):
        return sum(call["name"] == "refund" for step in self.script for call in step.get("calls", ()))


def calls(tool, times=1, /, **args):
    return [{"calls": [{"name": tool, "args": args}] * times}, END]


def catalogue(options):
    def sizes(small, large):
        return small, scaled(large, options, least=small + 1)

    for words, rate in zip(sizes(15, 900), (30, 900), strict=True):
        yield Feature(f"{words} words at {rate} a second", [{"words": words, "rate": rate}])
    for style in ("table", "code", "russian", "chinese"):
        for words in sizes(60, 3000):
            # Unpaced, a long answer would arrive whole, and never be rendered as it grows.
            yield Feature(f"{style}, {words} words", [{"words": words, "style": style, "rate": 6000}])
    for count in sizes(10, 10_000):
        yield Feature(f"a tool result of {count} rows", calls("list_orders", count=count))
    for count in sizes(2, 30):
        yield Feature(f"{count} calls at once", calls("noop", count, n=1))
    for tools, agent in ((1, "assistant"), (101, "equipped")):
        yield Feature(f"5 steps with {tools} tools offered", [{**calls("noop", n=1)[0], "repeat": 5}, END], agent)
    for count in sizes(1, 8):
        yield Feature(f"{count} subagents", calls("helper", count, task=prompt([{"words": 50}])))
    for turns, agent in ((2, "pair"), (8, "relay")):
        yield Feature(f"a network of {turns} turns", [{"words": 50}], agent)
    yield Feature("from an approval to the answer", calls("refund", amount=5))


async def through(site, kind, feature):
    """Seconds, and CPU ms, until the run has ended."""
    async with connect(site, kind, agent=feature.agent) as client:
        frames = client.send(prompt(feature.script))
        if feature.approvals:
            await drain(frames)
            frames = client.approve()
        cpu, began = load.cpu_ms(site.pids), time.perf_counter()
        assert await drain(frames), f"{feature.name} had no answer through {kind}"
        return time.perf_counter() - began, load.cpu_ms(site.pids) - cpu


async def direct_call(site, name, **arguments):
    """The ms that an MCP client waits for a tool, with no model."""
    async with connect(site, "mcp", agent="clerk") as client:
        began = time.perf_counter()
        await client.call(name, **arguments)
        return (time.perf_counter() - began) * 1000


def direct_calls(site, options):
    def median(name, **arguments):
        return f"{statistics.median([asyncio.run(direct_call(site, name, **arguments)) for _ in range(20)]):.0f}"

    count = scaled(10_000, options)
    rows = [
        ["a tool that does nothing", median("noop", n=1)],
        [f"a result of {count} rows", median("list_orders", count=count)],
        ["the link to an approval", median("refund", amount=5)],
    ]
    return markdown(["an MCP client calls a tool", "ms"], rows)


def in_python(site, features, repeats):
    jobs = [(feature.agent, prompt(feature.script)) for feature in features for _ in range(1 + repeats)]
    with servers.on_core(servers.SERVING):
        seconds = iter(json.loads(site.manage("time_runs", json.dumps(jobs))))
    return [[(next(seconds), None) for _ in range(1 + repeats)] for _ in features]


def in_admin(site, http, feature):
    """An operator opens the feature's latest run, or gives the approval."""
    if feature.approvals:
        return asyncio.run(approve_in_admin(site, http, feature))
    url = reverse("admin:agentenkit_run_change", args=[Run.objects.filter(root=None).latest("created_at").pk])
    began = time.perf_counter()
    assert http.get(url, allow_redirects=False).status_code == 200
    return time.perf_counter() - began + feature.pauses, None


async def approve_in_admin(site, http, feature):
    async with connect(site, "list", agent=feature.agent) as client:
        await drain(client.send(prompt(feature.script)))
        call, seen = client.card
        url, began = reverse("admin:agentenkit_toolcall_answer", args=[call]), time.perf_counter()
        assert http.post(url, {"decision-seen": seen, "decision-approve": ""}, allow_redirects=False).is_redirect
        assert await drain(client.follow())
        return time.perf_counter() - began, None


def measure(model_url, options):
    """Gives the table."""
    features, cells = [each for each in catalogue(options) if re.search(options.only, each.name)], {}
    assert features, f"no feature matches {options.only}"

    def note(feature, interface, timings):
        """The first timing only warms up."""
        seconds, cpu = zip(*timings[1:], strict=True)
        took = (statistics.median(seconds) - feature.pauses) * 1000
        cells[feature.name, interface] = took, f"{took:.0f}" + ("" if None in cpu else f" ({statistics.mean(cpu):.0f})")
        print(f"{feature.name}, {interface}: {cells[feature.name, interface][1]}", flush=True)

    def timings(site, kind, feature):
        return [asyncio.run(through(site, kind, feature)) for _ in range(1 + options.repeats)]

    def check_tools():
        failed = ToolCall.objects.exclude(status=ToolCall.Status.DONE).values("name", "status", "result").first()
        assert not failed, failed

    with servers.ours(model_url, users=50, agentenkit=TOKENS) as site:
        operator = site.http(User.objects.create_superuser("operator"))
        for feature in features:
            for interface, kind in CLIENTS.items():
                note(feature, interface, timings(site, kind, feature))
            note(feature, "admin", [in_admin(site, operator, feature) for _ in range(1 + options.repeats)])
        for feature, each in zip(features, in_python(site, features, options.repeats), strict=True):
            note(feature, "Python", each)
        check_tools()
        direct = direct_calls(site, options)
    with servers.ours(model_url, users=50, mode="embedded") as site:
        for feature in features:
            note(feature, "embedded", timings(site, "list", feature))
        check_tools()

    rows = []
    for feature in features:
        # The admin mostly reads a run, which is not the same job.
        took = {name: cells[feature.name, name][0] for name in INTERFACES if feature.approvals or name != "admin"}
        slowest, fastest = max(took, key=took.get), min(took, key=took.get)
        gap = took[slowest] - took[fastest]
        texts = (cells[feature.name, name][1] for name in INTERFACES)
        rows.append((gap, [feature.name, *texts, f"{gap:.0f}: {slowest} behind {fastest}"]))
    head = ["ms beyond the model's own (CPU ms)", *INTERFACES, "widest gap, ms"]
    return markdown(head, [row for _, row in sorted(rows, reverse=True)]) + "\n\n" + direct
