"""Whether more machines help: four web processes and two workers on one PostgreSQL, under a site budget."""

import asyncio
import re
import time
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

from tests.benchmarks import load, servers
from tests.benchmarks.crowds import STREAMING
from tests.benchmarks.driving import chat, drain, in_turns, old_thread, per_second, scaled, tabs
from tests.benchmarks.tables import Row
from tests.support.processes import Server, free_port

NOOP = {"calls": [{"name": "noop", "args": {"n": 1}}]}
LOCK_WAIT = re.compile(r"acquired .* after ([\d.]+) ms")


def cpu_ms(pid):
    """From Linux's CPU clock for each process, since psutil counts in steps of 10 ms."""
    return load.total([pid], lambda process: _cpu_clock(process.pid)) * 1000


def _cpu_clock(pid):
    with suppress(OSError):
        return time.clock_gettime(~pid << 3 | 2)
    return 0


def start_web(site, number):
    """One more web process, as an object that `chat` takes for a site."""
    port = free_port()
    with servers.on_core(servers.SERVING):
        command = ["daphne", "-b", "127.0.0.1", "-p", port, "--verbosity", 0, site.asgi]
        process = site.spawn(Server, f"web-{number}", command, port=port)
    return SimpleNamespace(url=f"http://127.0.0.1:{port}", logins=site.logins, process=process)


async def chats(webs, script, count, *, over=0, at_once=None):
    """Start `count` chats within `over` seconds, on each web process in turn."""

    async def one(number):
        await asyncio.sleep(over * number / count)
        await chat(webs[number % len(webs)], "list", script)

    await in_turns(map(one, range(count)), at_once or count)


def idle_process(site, webs, options):
    """The site's own web process has open pages, and the other three have all the chats."""
    cpu, words = partial(cpu_ms, site.web.pid), options.words

    async def measure(places):
        async with tabs(site, "list", places) as pages:
            readers = [asyncio.create_task(drain(page.frames())) for page in pages]
            await asyncio.sleep(2)
            rates = {0: await asyncio.to_thread(per_second, cpu, scaled(10, options))}
            for count in (scaled(15, options), scaled(60, options, least=2)):
                before, began = cpu(), time.monotonic()
                await chats(webs, [{"words": words, "rate": 50}], count, over=2)
                rates[count] = (cpu() - before) / (time.monotonic() - began)
            assert not any(reader.done() for reader in readers), "a socket closed"
            for reader in readers:
                reader.cancel()
            return rates

    # These users have no chats, so their lists do not change.
    places = [old_thread(site, 2, user) for user in range(-10, 0)]
    rates = asyncio.run(measure(places))
    name = f"CPU ms a second of an idle web process, beside {', '.join(map(str, rates))} streams"
    result = ", ".join(f"{rate:.1f}" for rate in rates.values())
    yield Row(name, result, "no more (within 1)", max(rates.values()) <= rates[0] + 1)


def one_budget(site, webs, options):
    count, steps, at_once = scaled(100, options), 3, []

    async def measure():
        # The first call is long enough for all to have begun.
        script = [NOOP | {"delay": scaled(8, options)}, NOOP | {"repeat": steps - 2}, {"words": 2}]
        running = asyncio.create_task(chats(webs, script, count))
        while not running.done():
            at_once.append(await asyncio.to_thread(site.sql, STREAMING))
            await asyncio.wait([running], timeout=0.5)
        running.result()

    # PostgreSQL then logs each wait for a lock that takes over a millisecond.
    for setting in ("log_lock_waits = on", "deadlock_timeout = 1"):
        site.sql(f"ALTER SYSTEM SET {setting}")
    site.sql("SELECT pg_reload_conf()")
    asyncio.run(measure())
    waits = [float(ms) for ms in LOCK_WAIT.findall(site.postgres.log)]
    name = f"waits for a lock in {count * steps} model calls under one budget, {max(at_once)} at once"
    yield Row(
        name, f"{len(waits)}, of {sum(waits):.0f} ms in all", "under 1% of calls", len(waits) < count * steps / 100
    )


def database_cpu(site, webs, options):
    def each(script, count, **pace):
        before = cpu_ms(site.postgres.pid)
        asyncio.run(chats(webs, script, count, **pace))
        return (cpu_ms(site.postgres.pid) - before) / count

    short = each([{"words": 10, "rate": 50}], scaled(100, options), at_once=8)
    long = each([{"words": options.words, "rate": 50}], scaled(60, options), over=2)
    with_steps = each([NOOP | {"repeat": load.TOOL_STEPS}, {"words": 10, "rate": 50}], scaled(16, options), at_once=4)
    step = (with_steps - short) / load.TOOL_STEPS
    for name, ms in {
        "a chat of 10 words": short,
        f"a chat of {options.words} words": long,
        "a tool step": step,
    }.items():
        yield Row(f"PostgreSQL's CPU ms for {name}", f"{ms:.1f}, so {1000 / ms:.0f} a second for each core")


def machines(model_url, options):
    with servers.ours(model_url, workers=2, users=servers.USERS * 2) as site:
        webs = [start_web(site, number) for number in (2, 3, 4)]
        for web in webs:
            web.process.wait_until_ready()
        # Imports and connections are not what is measured.
        asyncio.run(chats([site, *webs], [NOOP, {"words": 30}], 24, at_once=8))
        yield from idle_process(site, webs, options)
        yield from database_cpu(site, [site, *webs], options)
        yield from one_budget(site, [site, *webs], options)
