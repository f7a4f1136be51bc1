"""1,000 cases against 1,000 ordinary runs, with a model that answers at once. The target is 1.2 times as long at most.

python -m tests.benchmarks.evals [--sqlite] [--cases N] [--rounds N]
"""

import argparse
import io
import json
import logging
import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import django

from tests.support.services import Postgres

TARGET = 1.2


def define_agent():
    from agentenkit import Agent, tool

    @tool
    def refund(number: int) -> str:
        """Refund an order."""
        return "Refunded."

    return type("Refunds", (Agent,), {"name": "refunds", "tools": [refund]})


def answer(request):
    from agentenkit.testing import call

    last = request.turns[-1]
    return call("refund", number=7) if last.role == "user" and "Refund" in last.parts[0].text else "It is refunded."


def case(number, *, calls):
    tools = [{"name": "refund", "arguments": {"number": 7}, "result": "Refunded."}] if calls else []
    expect = {"contains": ["refunded"], "calls": [each["name"] for each in tools]}
    return {"name": str(number), "prompt": "Refund order 7" if calls else "And?", "tools": tools, "expect": expect}


def contenders(agent, cases, file, *, workers):
    """Two functions: the ordinary runs, and the evaluation."""
    from django.core.management import call_command

    from agentenkit.contrib.evals import evaluations
    from agentenkit.contrib.evals.models import Case, Evaluation
    from agentenkit.contrib.evals.spec import CaseSpec
    from agentenkit.models import Run

    def wait_for(rows):
        while rows.filter(ended_at=None).exists():
            time.sleep(0.1)

    def run():
        for each in cases:
            (agent.enqueue if workers else agent.run)(each["prompt"])
        wait_for(Run.objects.all())
        assert not Run.objects.exclude(status="COMPLETED").exists()

    def command():
        call_command("agentenkit_eval", agent.name, cases=str(file), stdout=io.StringIO())

    def start():
        rows = Case.objects.bulk_create(Case(agent=agent.name, listed=False, spec=CaseSpec(**each)) for each in cases)
        evaluation = evaluations.start(agent.name, rows)
        wait_for(Evaluation.objects.all())
        assert evaluation.counts().passed == len(cases)

    file.write_text("\n".join(map(json.dumps, cases)))
    return run, start if workers else command


def timed(work):
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - cpu


def measure(options, file):
    from agentenkit.testing import FunctionModel
    from agentenkit.worker import embedded

    agent, met = define_agent(), True
    print("| where | each run | ordinary, s | evaluation, s | ratio | of CPU |\n| --- | --- | --- | --- | --- | --- |")
    with FunctionModel(answer):
        for workers in (False, True):
            if workers:
                embedded.start()
            for work in contenders(agent, [case(0, calls=True)], file, workers=workers):
                work()
            for calls in (False, True):
                both = contenders(agent, [case(n, calls=calls) for n in range(options.cases)], file, workers=workers)
                rounds = [[timed(work) for work in both] for _ in range(options.rounds)]
                (plain, plain_cpu), (ours, our_cpu) = (
                    map(statistics.median, zip(*own, strict=True)) for own in zip(*rounds, strict=True)
                )
                met &= ours / plain <= TARGET
                names = f"{'a worker' if workers else 'the command'} | {'a tool call' if calls else 'one answer'}"
                print(f"| {names} | {plain:.1f} | {ours:.1f} | {ours / plain:.2f} | {our_cpu / plain_cpu:.2f} |")
    return met


def main():
    from django.conf import settings
    from django.core.management import call_command

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sqlite", action="store_true", help="in place of a PostgreSQL of its own")
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = f"sqlite:///{folder}/db" if options.sqlite else stack.enter_context(Postgres(folder)).url
        os.environ.update(DJANGO_SETTINGS_MODULE="tests.settings", TEST_DATABASE_URL=url)
        settings.DATABASE_ROUTERS = []
        django.setup()
        # The worker's threads outlive the database.
        stack.callback(logging.disable)
        call_command("migrate", "--run-syncdb", verbosity=0)
        return 0 if measure(options, folder / "cases.jsonl") else 1


if __name__ == "__main__":
    sys.exit(main())
