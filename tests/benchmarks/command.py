"""Times the product on a site of its own: make bench ARGS="--peers cpu held". See README.md in this folder."""

import argparse
import gc
import json
import os
import resource
import signal
import sys
import traceback
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.benchmarks import answers, batch, browser, crowds, features, machines, neighbours, servers, yardstick
from tests.benchmarks.clients import CLIENTS
from tests.benchmarks.tables import verdicts

TARGETS = {
    "providers": answers.providers,
    "lengths": answers.lengths,
    "threads": answers.long_threads,
    "waiting": crowds.waiting,
    "sockets": crowds.sockets,
    "tabs": crowds.many_tabs,
    "streams": crowds.streams,
    "machines": machines.machines,
    "batch": batch.batch,
    "neighbours": neighbours.neighbours,
    "browser": browser.long_tasks,
}
MEASURES = [*yardstick.MEASURES, *TARGETS, "targets", "features"]


def names_from(known):
    def parse(text):
        if unknown := set(names := text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(f"{min(unknown)} is none of {', '.join(known)}")
        return names

    return parse


def starts(text):
    return {name: int(chats) for name, chats in (pair.split("=") for pair in text.split(","))}


def parse_options():
    parser = argparse.ArgumentParser("make bench ARGS=", description=__doc__)
    add, contenders = parser.add_argument, [*CLIENTS, *yardstick.PEERS]
    add("measures", nargs="*", help=f"from {', '.join(MEASURES)}; by default the first six")
    add("--peers", action="store_true", help="run the peers too")
    add("--contenders", type=names_from(contenders), help=f"only these, from {','.join(contenders)}")
    add("--repeats", type=int, default=3)
    add("--chats", type=int, default=50, help="at once, where CPU is measured")
    add("--words", type=int, default=400, help="in an answer")
    add("--start", type=starts, default={}, help="where the search for chats held begins, as page=170,chainlit=85")
    add("--most-chats", type=int, default=500, help="where that search gives up")
    add("--scale", type=float, default=1, help="multiplies the sizes of the measures that have no peer")
    add("--only", default="", help="a regular expression that picks features by name")
    add("--venvs", type=Path, default=servers.ROOT / ".venv-peers", help="holds a virtual environment for each peer")
    add("--serve", action="store_true", help="only start our site, for profiling")
    options = parser.parse_intermixed_args()
    if unknown := set(options.measures) - set(MEASURES):
        parser.error(f"there is no measure {min(unknown)}")
    if len(servers.CORES) < 2:
        parser.error("two cores are needed: one serves, and one drives")
    return options


def serve(model_url):
    with servers.ours(model_url) as site, suppress(KeyboardInterrupt):
        logins = site.directory / "logins.json"
        logins.write_text(json.dumps(site.logins))
        print(f"{site.url} is served by {site.processes}, from {site.database_url}. Logs are in {site.directory}.")
        print(f"To end it, press Ctrl-C or kill {os.getpid()}. To load it, with CLIENT one of {', '.join(CLIENTS)}:\n")
        print(
            f"LOGINS={logins} CLIENT=page AGENT=assistant taskset -c {servers.DRIVING} {sys.executable}",
            f"-m tests.benchmarks.load tests/benchmarks/adapter.py {site.url}",
            f"--pids {','.join(map(str, site.pids))} stream --chats 50",
            flush=True,
        )
        signal.pause()


def measure(model_url, options):
    """Prints the tables. One measure that breaks does not cost the others' results."""
    chosen, tables, rows, broken = options.measures or list(yardstick.MEASURES), [], [], []

    @contextmanager
    def apart(name):
        try:
            yield
        except (Exception, pytest.fail.Exception):
            traceback.print_exc()
            broken.append(name)

    if compared := [name for name in yardstick.MEASURES if name in chosen]:
        with apart("the comparison"):
            tables.append(yardstick.compare(model_url, compared, options))
    for name in (name for name in TARGETS if name in chosen or "targets" in chosen):
        with apart(name):
            for row in TARGETS[name](model_url, options):
                print(f"{row.measure}: {row.result}", flush=True)
                rows.append(row)
    if rows:
        tables.append(verdicts(rows))
    if "features" in chosen:
        with apart("features"):
            tables.append(features.measure(model_url, options))
    print("", *tables, sep="\n\n")
    if broken:
        sys.exit(f"These broke: {', '.join(broken)}")


def main():
    options = parse_options()
    os.sched_setaffinity(0, {servers.DRIVING})
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    # So that a `kill` ends the servers too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Collecting all that Django has loaded would show as the server's lag.
    gc.freeze()
    with servers.model() as model_url:
        if options.serve:
            serve(model_url)
        else:
            measure(model_url, options)
