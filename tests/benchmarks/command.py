"""Times the product on a site of its own: make bench ARGS="--peers cpu held". See README.md in this folder."""

import argparse
import gc
import json
import os
import resource
import signal
import sys
from contextlib import suppress
from pathlib import Path

from tests.benchmarks import servers, yardstick
from tests.benchmarks.clients import CLIENTS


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
    add("measures", nargs="*", help=f"by default {', '.join(yardstick.MEASURES)}")
    add("--peers", action="store_true", help="run the peers too")
    add("--contenders", type=names_from(contenders), help=f"only these, from {','.join(contenders)}")
    add("--repeats", type=int, default=3)
    add("--chats", type=int, default=50, help="at once, where CPU is measured")
    add("--words", type=int, default=400, help="in an answer")
    add("--start", type=starts, default={}, help="where the search for chats held begins, as page=170,chainlit=85")
    add("--most-chats", type=int, default=500, help="where that search gives up")
    add("--venvs", type=Path, default=servers.ROOT / ".venv-peers", help="holds a virtual environment for each peer")
    add("--serve", action="store_true", help="only start our site, for profiling")
    options = parser.parse_intermixed_args()
    if unknown := set(options.measures) - set(yardstick.MEASURES):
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
            return serve(model_url)
        chosen = options.measures or yardstick.MEASURES
        print("\n" + yardstick.compare(model_url, [name for name in yardstick.MEASURES if name in chosen], options))
