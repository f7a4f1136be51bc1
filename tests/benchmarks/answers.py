"""What an answer costs, by the provider's format, its own length, and the length of its thread."""

import asyncio
import statistics
import time

from tests.benchmarks import load, servers
from tests.benchmarks.driving import burst, connect, old_thread, prompt, scaled
from tests.benchmarks.tables import Row

APIS = {"assistant": "Chat Completions", "responses": "OpenAI Responses", "anthropic": "Anthropic"}
# At the usual 50 words a second, one long answer would take 80 s.
FAST = 400


def providers(model_url, options):
    costs = []
    with servers.ours(model_url) as site:
        for agent in APIS:
            burst(site, "page", [{"words": 40, "think": True}], 5, over=0, agent=agent)
        for think in (False, True):
            for agent, api in APIS.items():
                script = [{"words": options.words, "rate": 50, "think": think}]
                cpu, _ = burst(site, "page", script, options.chats, over=1, agent=agent)
                costs.append(cpu / options.words * 1000)
                ratio, name = costs[-1] / costs[0], f"CPU ms per 1,000 words of {'reasoning' if think else 'text'}"
                verdict = ("1.25x at most", ratio <= 1.25) if len(costs) > 1 else ()
                yield Row(f"{name}, {api}", f"{costs[-1]:.0f} ({ratio:.2f}x)", *verdict)


def lengths(model_url, options):
    with servers.ours(model_url) as site:
        for kind in ("page", "json"):
            for name, style in {"prose": {}, "one code block": {"style": "code"}}.items():
                _, short, long = (
                    burst(site, kind, [{"words": words, "rate": FAST, **style}], scaled(8, options), over=0.2)
                    for words in (40, options.words, 10 * options.words)
                )
                for unit, little, much in zip(("CPU ms", "characters"), short, long, strict=True):
                    measure = f"{unit} for {10 * options.words:,} words against {options.words}, {name}: {kind}"
                    result = f"{much / little:.1f}x ({much:,.0f} and {little:,.0f})"
                    yield Row(measure, result, "12x at most", much <= 12 * little)


async def visit(site, place):
    """Milliseconds to get the page, to have a message accepted, and from sending one to its answer's first word."""
    async with connect(site, "list", **place) as client:
        began = time.perf_counter()
        async with client.http.get("/chat/", params={"thread": place["thread"]}) as response:
            assert "data-ak-older" in await response.text()
        opened = time.perf_counter()
        await client.submit(prompt([{"words": 2}]))
        sent = time.perf_counter()
        answer = await load.ask(lambda text: client.follow(), [])
        place["cursor"] = client.cursor
        return (opened - began) * 1000, (sent - opened) * 1000, (sent - opened) * 1000 + answer.first_ms


def long_threads(model_url, options):
    sizes = (50, scaled(5000, options, least=50))
    with servers.ours(model_url, users=2) as site:
        places = [old_thread(site, size, user) for user, size in enumerate(sizes)]
        site.sql("ANALYZE")
        # The first visits warm the site up, and have the long thread summarised.
        visits = [[asyncio.run(visit(site, place)) for place in places] for _ in range(2 + scaled(15, options))][2:]
    for at, name in enumerate(["opening the page", "sending", "first word, with the model call"]):
        short, long = (statistics.median(each[which][at] for each in visits) for which in (0, 1))
        verdict = ("1.5x at most", long <= 1.5 * short) if at < 2 else ()
        result = f"{long / short:.2f}x ({long:.0f} and {short:.0f} ms)"
        yield Row(f"{name}, in {sizes[1]:,} messages against {sizes[0]}", result, *verdict)
