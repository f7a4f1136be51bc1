"""Stores what a released commit writes, for test_upgrade.py. Run it once for each release that adds a format:

python -m tests.upgrade.snapshot <commit> <format version>
"""

import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.support.models import MockModel
from tests.support.services import Postgres

ROOT = Path(__file__).parents[2]
RELEASES = Path(__file__).with_name("releases")


def check_out(commit, directory):
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, capture_output=True).stdout
    subprocess.run(["tar", "--extract", "--directory", directory], input=archive, check=True)
    for path in ("tests/agents/upgrade.py", "tests/upgrade/fill.py"):
        (directory / path).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / path, directory / path)


def fill(code, database_url, model_url, target):
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir(parents=True)
    env = {
        "PYTHONPATH": str(code),
        "DJANGO_SETTINGS_MODULE": "tests.settings",
        "TEST_DATABASE_URL": database_url,
        "TEST_MODEL_URL": model_url,
        "TEST_MEDIA_ROOT": str(target / "media"),
    }
    write = f"from tests.upgrade.fill import write; write({str(target / 'runs.json')!r})"
    for command in (["migrate", "--verbosity=0"], ["shell", "--no-imports", "--command", write]):
        subprocess.run([sys.executable, "-m", "django", *command], cwd=code, env=env, check=True)


def main(commit, version):
    with tempfile.TemporaryDirectory() as name:
        code = Path(name)
        check_out(commit, code)
        with MockModel(code) as model, Postgres(code) as postgres:
            target = RELEASES / version / "postgres"
            fill(code, postgres.url, model.url, target)
            (target / "database.sql").write_bytes(postgres.dump())

            target = RELEASES / version / "sqlite"
            fill(code, f"sqlite:///{code}/db.sqlite3", model.url, target)
            with closing(sqlite3.connect(code / "db.sqlite3")) as database:
                (target / "database.sql").write_text("\n".join(database.iterdump()) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
