"""What the measures of our site alone have in common."""

import asyncio
import json
import time
from contextlib import AsyncExitStack, asynccontextmanager

import psutil

from agentenkit import feed
from tests.benchmarks import clients, load
from tests.benchmarks.host.agents import Assistant

QUESTION = "Where is my order? I placed it last week and have heard nothing since."
ANSWER = (
    "It left **our depot** on time.\n\n- Carrier: `sample`\n- Expected: within three working days\n\nAnything else?"
)


def prompt(script):
    return f"@mock {json.dumps(script)}"


def connect(site, kind, **options):
    return clients.connect(kind, site.url, site.logins, **options)


async def chat(site, kind, script, **options):
    async with connect(site, kind, **options) as client:
        return await load.ask(client.send, script)


async def drain(frames):
    """Whether the answer's last word was among them."""
    return sum(["THEEND" in frame async for frame in frames]) > 0


async def in_turns(jobs, at_once):
    """Await these, only so many at once."""
    places = asyncio.Semaphore(at_once)

    async def run(job):
        async with places:
            return await job

    return await asyncio.gather(*map(run, jobs))


def burst(site, kind, script, chats, *, over=2, **options):
    """Start `chats` within `over` seconds. Gives the CPU ms and the characters that one of them took."""

    async def one(number):
        await asyncio.sleep(over * number / chats)
        return await chat(site, kind, script, **options)

    cpu = load.cpu_ms(site.pids)
    answers = asyncio.run(in_turns(map(one, range(chats)), chats))
    return (load.cpu_ms(site.pids) - cpu) / chats, sum(answer.size for answer in answers) / chats


def old_thread(site, messages, user=0):
    """A stored conversation, as the options with which a client opens it."""
    turns = [{"role": "user", "text": QUESTION}, {"role": "assistant", "text": ANSWER}]
    thread = Assistant.import_history(turns * (messages // 2), user=site.users[user])
    return {"user": user, "thread": str(thread.pk), "cursor": str(feed.snapshot(site.users[user], thread.pk).cursor)}


@asynccontextmanager
async def tabs(site, kind, places):
    """Open a page at each place."""
    async with AsyncExitStack() as stack:
        yield await in_turns((stack.enter_async_context(connect(site, kind, **place)) for place in places), 20)


def memory(pids):
    return load.total(pids, lambda process: process.memory_full_info().pss)


def threads(site):
    return sum(psutil.Process(site.processes[name]).num_threads() for name in ("web", "worker"))


def per_second(reading, seconds):
    before, began = reading(), time.monotonic()
    time.sleep(seconds)
    return (reading() - before) / (time.monotonic() - began)


def scaled(size, options, least=1):
    return max(round(size * options.scale), least)
