"""load.py's workloads on our interfaces and on the peers, in turns, so that the machine's moods hit all alike."""

import asyncio
import json
import math
import runpy
import statistics
from argparse import Namespace
from collections import defaultdict
from contextlib import ExitStack

from tests.benchmarks import clients, load, servers
from tests.benchmarks.tables import Row, markdown, verdicts

OURS, PEERS = ("page", "json", "list"), ("chainlit", "langgraph_pg")
RATE = 50
# The second workload: shorter and slower, so that a chat's fixed cost and each tick weigh more.
SLOW_WORDS, SLOW_RATE = 200, 30
# A load holds if nothing fails, and 95% of words and of first words come within these.
LAG_MS, FIRST_WORD_MS = 250, 1000
SMOOTH_CHATS, SMOOTH_MS = 5, 60
# The loads that are tried: each is a tenth above the last.
LADDER = sorted({round(1.1**rung) for rung in range(74)})
# A chat costs less near saturation than at 50 chats, so a core holds about this much more than that cost suggests.
HEADROOM = 1.2


class Contender:
    def __init__(self, name, open_chat, url, pids):
        self.name, self.open_chat, self.url, self.pids = name, open_chat, url, pids
        self.results = defaultdict(list)
        self.answers = []

    async def chat(self, script):
        async with self.open_chat(self.url) as send:
            answer = await load.ask(send, script)
        self.answers.append(answer)
        return answer

    def run(self, workload, rate=RATE, **sizes):
        """As load.py's `main`, but it keeps the answers."""

        async def warm_and_run():
            for _ in range(3):
                await self.chat([{"calls": [{"name": "noop", "args": {"n": 1}}]}, {"words": 30}])
            self.answers.clear()
            return await workload(self.chat, Namespace(pids=self.pids, rate=rate, **sizes))

        result = asyncio.run(warm_and_run())
        print(self.name, workload.__name__, json.dumps(result), flush=True)
        return result


def first(contender, options):
    result = contender.run(load.first)
    contender.results["chat"].append(result["cpu_ms_per_chat"])
    return result["first_word_ms_p50"]


def steps(contender, options):
    return contender.run(load.steps)["step_ms"]


def cpu(contender, options):
    cost = cpu_for_words(contender, chats=options.chats, words=options.words)
    pythons = [process for process in load.family(contender.pids) if "python" in process.exe()]
    contender.results["memory"].append(sum(process.memory_full_info().pss for process in pythons) / 1e6)
    return cost


def cpu_slow(contender, options):
    return cpu_for_words(contender, chats=options.chats, words=SLOW_WORDS, rate=SLOW_RATE)


def cpu_for_words(contender, **sizes):
    result = contender.run(load.stream, **sizes)
    return math.nan if result["failed"] else result["cpu_ms_per_1000_words"]


def smooth(contender, options):
    if contender.run(load.stream, chats=SMOOTH_CHATS, words=options.words)["failed"]:
        return math.nan
    lags = [lag for answer in contender.answers for lag in answer.lag_ms.values()]
    return 100 * sum(lag <= SMOOTH_MS for lag in lags) / len(lags)


def held(contender, options):
    """A load that holds, where the next on the ladder does not."""
    ladder = [chats for chats in LADDER if chats <= options.most_chats]

    def holds(rung):
        result = contender.run(load.stream, chats=ladder[rung], words=options.words)
        return not result["failed"] and result["lag_ms_p95"] <= LAG_MS and result["first_word_ms_p95"] <= FIRST_WORD_MS

    guess = likely_held(contender, options)
    rung = min(range(len(ladder)), key=lambda rung: abs(ladder[rung] - guess))
    good, bad, strides = -1, len(ladder), iter([1, 1, 2, 4, 8, 16, 32, 64])
    while bad - good > 1:
        good, bad = (rung, bad) if holds(rung) else (good, rung)
        if bad == len(ladder):
            rung = min(good + next(strides), bad - 1)
        elif good < 0:
            rung = max(bad - next(strides), 0)
        else:
            rung = (good + bad) // 2
    return ladder[good] if good >= 0 else 0


def likely_held(contender, options):
    if earlier := contender.results["held"]:
        return earlier[-1]
    if contender.name in options.start:
        return options.start[contender.name]
    cost = (contender.results["cpu"] or [cpu(contender, options)])[-1]
    return options.chats if math.isnan(cost) else HEADROOM * 1000 / (cost * RATE / 1000)


MEASURES = {measure.__name__: measure for measure in (first, steps, cpu, cpu_slow, smooth, held)}
# Figures that a measure notes along the way.
BY_PRODUCTS = {"first": ["chat"], "cpu": ["memory"]}
# The slow measures leave these out, unless contenders are named: they have no target there.
SPARED = {"smooth": ("list", *PEERS), "held": ("list",)}


def compare(model_url, measures, options):
    """Gives the tables."""
    names = options.contenders or OURS + PEERS * options.peers
    with ExitStack() as stack:
        contenders = []
        if mine := [name for name in names if name not in PEERS]:
            site = stack.enter_context(servers.ours(model_url))
            contenders += [Contender(name, clients.adapter(name, site.logins), site.url, site.pids) for name in mine]
        for name in (name for name in names if name in PEERS):
            open_chat = runpy.run_path(str(servers.PEERS / name / "adapter.py"))["open_chat"]
            url, pids = stack.enter_context(servers.peer(name, model_url, options.venvs))
            contenders.append(Contender(name, open_chat, url, pids))
        for number in range(options.repeats):
            for measure in measures:
                for contender in contenders:
                    if options.contenders or contender.name not in SPARED.get(measure, ()):
                        contender.results[measure].append(MEASURES[measure](contender, options))
            tables = report(contenders, measures, options)
            if number + 1 < options.repeats:
                print(f"\nAfter round {number + 1}:\n\n{tables}\n", flush=True)
    return tables


def median(values):
    """A run in which chats failed spoils the figure."""
    return math.nan if any(map(math.isnan, values)) else statistics.median(values)


def report(contenders, measures, options):
    labels = {
        "first": "first word, ms",
        "steps": "tool step, ms",
        "chat": "CPU ms for a chat of 10 words",
        "cpu": f"CPU ms per 1,000 words, {options.chats} chats of {options.words} words at {RATE}/s",
        "cpu_slow": f"CPU ms per 1,000 words, {options.chats} chats of {SLOW_WORDS} words at {SLOW_RATE}/s",
        "memory": "MB in Python processes after that",
        "smooth": f"% of words within {SMOOTH_MS} ms, {SMOOTH_CHATS} chats",
        "held": "chats held",
    }

    def cell(values):
        return f"{median(values):.4g} ({min(values):.4g} to {max(values):.4g})" if values else ""

    shown = [name for measure in measures for name in (measure, *BY_PRODUCTS.get(measure, ()))]
    figures = [[labels[name], *(cell(each.results[name]) for each in contenders)] for name in shown]
    rows = []
    for measure in measures:
        medians = {each.name: median(each.results[measure]) for each in contenders if each.results[measure]}
        peers = {name: medians.pop(name) for name in PEERS if name in medians}
        for name, value in medians.items():
            if verdict := judge(measure, value, peers):
                rows.append(Row(f"{labels[measure]}: {name}", *verdict))
    table = markdown(["median (range)", *(each.name for each in contenders)], figures)
    return f"{table}\n\n{verdicts(rows)}" if rows else table


def judge(measure, value, peers):
    """The result, the target and whether it is met, if the peers that it takes have run."""
    if measure == "smooth":
        return f"{value:.1f}%", "95%", value >= 95
    if measure in ("steps", "first"):
        peers = {name: theirs for name, theirs in peers.items() if name == "langgraph_pg"}
    if not (peers := {name: theirs for name, theirs in peers.items() if theirs > 0}):
        return None
    best = (max if measure == "held" else min)(peers, key=peers.get)
    ratio, gap = value / peers[best], value - peers[best]
    if measure == "steps":
        return f"{1 / ratio:.2f}x as fast as {best}", "1x, and the goal is 2x", ratio <= 1
    if measure == "first":
        return f"{gap:+.1f} ms on {best}", "+10 ms at most", gap <= 10
    if measure in ("cpu", "cpu_slow"):
        return f"{ratio:.2f}x {best}", "0.5x at most", ratio <= 0.5
    return f"{ratio:.2f}x {best}", "2x", ratio >= 2
