"""What many waiting runs, sockets, tabs and streams cost."""

import asyncio
from argparse import Namespace
from functools import partial

from django.db import connection, transaction

from agentenkit.models import Event, Message, Run, Step, Thread, ToolCall
from tests.benchmarks import load, servers
from tests.benchmarks.driving import (
    chat,
    connect,
    drain,
    in_turns,
    memory,
    old_thread,
    per_second,
    prompt,
    scaled,
    tabs,
    threads,
)
from tests.benchmarks.tables import Row

REFUND = [{"calls": [{"name": "refund", "args": {"amount": 5}}]}, {"words": 2}]
# One run in so many comes to wait by itself. The rest are copies of its rows, since sending 10,000 takes minutes.
ALIKE = 50
# Longer than the socket's heartbeat.
IDLE_SECONDS = 27
STREAMING = "SELECT count(*) FROM agentenkit_step WHERE status = 'running'"


def copy_threads(agent, copies):
    """Every UUID in a copy is derived from the original's, so that its rows refer to each other."""
    originals = [pk for model in (Thread, Run) for pk in model.objects.filter(agent=agent).values_list("pk", flat=True)]
    owners = {Thread: "id", Run: "id", Step: "run_id", **dict.fromkeys([ToolCall, Message, Event], "thread_id")}
    with transaction.atomic(), connection.cursor() as cursor:
        for model, owner in owners.items():
            values = {
                f'"{field.column}"': f"md5(t.{field.column}::text || n)::uuid" if is_uuid else f't."{field.column}"'
                for field in model._meta.concrete_fields
                if (is_uuid := field.db_type(connection) == "uuid") or not field.primary_key
            }
            table = model._meta.db_table
            cursor.execute(
                f"INSERT INTO {table} ({', '.join(values)}) SELECT {', '.join(values.values())}"
                f" FROM {table} t, generate_series(1, %s) n WHERE t.{owner} = ANY(%s)",
                [copies, originals],
            )
    connection.close()


def waiting(model_url, options):
    real = scaled(10_000 // ALIKE, options, least=2)

    async def leave_waiting():
        async with connect(site, "json", agent="clerk") as client:
            await drain(client.send(prompt(REFUND)))

    def at_rest():
        site.sql("VACUUM ANALYZE")
        site.sql("CHECKPOINT")
        connection.close()
        cpu = per_second(partial(load.cpu_ms, site.pids), scaled(10, options))
        return threads(site), site.connections(), cpu

    with servers.ours(model_url) as site:
        # The same traffic first, so that pools have grown before either reading.
        script = [{"calls": [{"name": "noop", "args": {"n": 1}}]}, {"words": 2}]
        asyncio.run(in_turns((chat(site, "json", script) for _ in range(real // 2)), 4))
        before = at_rest()
        asyncio.run(in_turns((leave_waiting() for _ in range(real)), 4))
        copy_threads("clerk", ALIKE - 1)
        after = at_rest()
        count = Run.objects.filter(status=Run.Status.WAITING).count()
        assert count == ALIKE * real == ToolCall.objects.filter(status=ToolCall.Status.WAITING).count()
    # A pool may be a few larger by chance, and the kernel counts CPU in steps of 10 ms.
    for name, slack, none, many in zip(
        ("threads", "connections", "CPU ms a second"), (4, 4, 5), before, after, strict=True
    ):
        result = f"{many:.3g}, against {none:.3g} with none"
        yield Row(f"{name} with {count:,} runs waiting", result, f"no more (within {slack})", many <= none + slack)


def sockets(model_url, options):
    count = scaled(2000, options)

    async def idle(places):
        async with tabs(site, "list", places) as pages:
            # Each begins with the thread's status.
            await asyncio.gather(*(page.socket.receive() for page in pages))
            # Reading answers the server's pings, and fails if a socket closes.
            readers = [asyncio.create_task(drain(page.frames())) for page in pages]
            await asyncio.sleep(3)
            rate = await asyncio.to_thread(per_second, site.queries, scaled(IDLE_SECONDS, options))
            assert not any(reader.done() for reader in readers), "a socket closed"
            used = memory([site.web.pid, site.redis.pid])
            for reader in readers:
                reader.cancel()
            return used, rate

    with servers.ours(model_url, counting=True) as site:
        places = [old_thread(site, 2, user) for user in range(min(count, len(site.users)))]
        asyncio.run(chat(site, "list", [{"words": 30}]))
        quiet, empty = per_second(site.queries, scaled(5, options)), memory([site.web.pid, site.redis.pid])
        used, rate = asyncio.run(idle([places[number % len(places)] for number in range(count)]))
    each = (used - empty) / count / 1000
    yield Row(f"memory for each of {count:,} idle sockets", f"{each:.0f} KB", "under 100 KB", each < 100)
    result = f"{rate:.1f}, against {quiet:.1f} with none"
    yield Row(f"queries a second with {count:,} idle sockets", result, "no more (within 2)", rate <= quiet + 2)


def many_tabs(model_url, options):
    count, short, long = scaled(100, options, least=2), options.words // 4, options.words
    # Both answers take as long, since access is checked by the clock.
    seconds = long / 50

    async def watch(place, count, words):
        async with tabs(site, "list", [place] * count) as pages:
            await asyncio.sleep(2)
            before = site.queries()
            frames = [
                pages[0].send(prompt([{"words": words, "rate": words / seconds}])),
                *(page.follow() for page in pages[1:]),
            ]
            assert all(await asyncio.gather(*map(drain, frames))), "a tab missed the answer's end"
            await asyncio.sleep(1)
            return site.queries() - before

    with servers.ours(model_url, counting=True, users=1) as site:
        asyncio.run(chat(site, "list", [{"words": 30}]))
        cases = [(each, words) for each in (1, count) for words in (short, long)]
        queries = {case: asyncio.run(watch(old_thread(site, 2), *case)) for case in cases}
    for each in (1, count):
        yield Row(
            f"queries for {short} and {long} words, {each} tabs", f"{queries[each, short]}, {queries[each, long]}"
        )
    more = queries[count, long] - queries[count, short] - (queries[1, long] - queries[1, short])
    rate = more / (count - 1) / (long - short)
    yield Row("queries for each further tab and word", f"{rate:.4f}", "none (under 0.005)", rate < 0.005)


def streams(model_url, options):
    count, seen, at_once = scaled(200, options), [], []

    async def run():
        for _ in range(3):
            await chat(site, "page", [{"words": 30}])
        # Slowly enough for one core to keep all of them streaming.
        sizes = Namespace(pids=site.pids, chats=count, words=options.words, rate=15)
        streaming = asyncio.create_task(load.stream(partial(chat, site, "page"), sizes))
        while not streaming.done():
            seen.append(await asyncio.to_thread(site.connections))
            at_once.append(await asyncio.to_thread(site.sql, STREAMING))
            await asyncio.wait([streaming], timeout=1)
        return streaming.result()

    with servers.ours(model_url) as site:
        result = asyncio.run(run())
    print("page stream", result, flush=True)
    assert not result["failed"], result["first_failure"]
    assert max(at_once) >= 0.98 * count, f"only {max(at_once)} streamed at once"
    yield Row(f"connections with {count} streaming runs", str(max(seen)), "20 at most", max(seen) <= 20)
    used = result["memory_mb"]
    yield Row(f"memory of all processes with {count} streaming runs", f"{used} MB", "500 MB at most", used <= 500)
