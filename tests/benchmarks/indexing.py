"""The time and memory of a first indexing, beside django-ai-core, with an instant embedder and pgvector.

PGVECTOR_PREFIX=... python -m tests.benchmarks.indexing [--rows 2000 20000] [--repeats 3] [--alone]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import django
import psycopg

from tests.support.services import Postgres

ROOT = Path(__file__).parents[2]


def trial(postgres, python, module, env, rows):
    """A new process on a new database."""
    with psycopg.connect(postgres.url, autocommit=True) as server:
        server.execute("DROP DATABASE IF EXISTS trial")
        server.execute("CREATE DATABASE trial")
    database = {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": "trial",
        "USER": "postgres",
        "HOST": "127.0.0.1",
        "PORT": postgres.port,
    }
    command = [python, "-m", f"tests.benchmarks.{module}", json.dumps(database), str(rows)]
    return json.loads(subprocess.run(command, cwd=ROOT, env=env, stdout=subprocess.PIPE, check=True).stdout)


def main():
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    from tests.benchmarks.servers import peer_environment
    from tests.support.sites import clean_environment

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2000, 20_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="without django-ai-core")
    parser.add_argument("--venvs", type=Path, default=ROOT / ".venv-peers", help="holds the peer's environment")
    options = parser.parse_args()
    contenders = {"agentenkit": (sys.executable, "indexing_trial", clean_environment())}
    if not options.alone:
        contenders["django-ai-core"] = ("python", "peers.ai_core.index", peer_environment("ai_core", options.venvs))
    print("| rows | contender | seconds | rows a second | peak memory, MB |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as directory, Postgres(Path(directory), pgvector=True) as postgres:
        for rows in options.rows:
            turns = [[trial(postgres, *each, rows) for each in contenders.values()] for _ in range(options.repeats)]
            for name, own in zip(contenders, zip(*turns, strict=True), strict=True):
                seconds, megabytes = (median(each[key] for each in own) for key in ("seconds", "megabytes"))
                print(f"| {rows:,} | {name} | {seconds:.1f} | {rows / seconds:,.0f} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
