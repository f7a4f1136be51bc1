"""Starts what is measured on one core, and the model on the other, where the driver runs too."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psycopg
from django.contrib.auth.models import User
from django.db import connection, transaction

from tests.support.processes import Server, free_port
from tests.support.services import Postgres
from tests.support.sites import ROOT, Site, clean_environment
from tests.support.users import cookies_for

PEERS = Path(__file__).with_name("peers")
CORES = sorted(os.sched_getaffinity(0))
DRIVING, SERVING = CORES[0], CORES[-1]
# Enough that no user has two chats at once, or meets a limit.
USERS = 500
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"log": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["log"], "level": "WARNING"},
}


@contextmanager
def on_core(*cores):
    """Processes that start inside stay on those cores."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="agentenkit-bench-") as directory:
        yield Path(directory)


@contextmanager
def model_server():
    port = free_port()
    command = [sys.executable, "-m", "tests.benchmarks.model", port]
    with scratch() as directory, Server(command, directory / "model.log", port, cwd=ROOT) as server:
        yield server


def url_of(model):
    return f"http://127.0.0.1:{model.port}/v1"


@contextmanager
def model():
    """Gives the model's URL."""
    with model_server() as server:
        yield url_of(server)


def make_durable(postgres, *settings):
    """The tests' server does not wait for the disk."""
    postgres.command.remove("-F")
    postgres.command += [f"--{setting}" for setting in settings]
    postgres.restart()


class Ours(Site):
    """`counting` has PostgreSQL count statements, which costs it a little."""

    settings_module = "tests.benchmarks.host.settings"
    asgi = "agentenkit.asgi:application"

    def __init__(self, directory, *, counting=False, **options):
        super().__init__(directory, settings={"LOGGING": LOGGING}, **{"mode": "production", **options})
        self.counting = counting

    def prepare_database(self):
        if self.postgres:
            make_durable(self.postgres, *["shared_preload_libraries=pg_stat_statements"] * self.counting)
        if self.counting:
            self.sql("CREATE EXTENSION pg_stat_statements")
        super().prepare_database()

    def spawn(self, kind, name, command, **options):
        return super().spawn(kind, name, [*command, "--verbosity", 0] if name == "web" else command, **options)

    def log_users_in(self, count):
        with transaction.atomic():
            self.users = User.objects.bulk_create(User(username=f"user-{n}") for n in range(count))
            sessions = [cookies_for(user)["sessionid"] for user in self.users]
        self.logins = {"sessions": sessions}

    @property
    def processes(self):
        named = {"web": self.web, "worker": next(iter(self.workers), None), "redis": self.redis, "db": self.postgres}
        return {name: process.pid for name, process in named.items() if process}

    @property
    def pids(self):
        return list(self.processes.values())

    def sql(self, query):
        """The first value of the result, if there is one."""
        with psycopg.connect(self.postgres.url, autocommit=True, application_name="driver") as database:
            cursor = database.execute(query)
            return cursor.fetchone()[0] if cursor.description else None

    def queries(self):
        return int(self.sql("SELECT sum(calls) FROM pg_stat_statements WHERE query NOT LIKE '%pg_stat_%'"))

    def connections(self):
        ours = "backend_type = 'client backend' AND application_name <> 'driver'"
        return self.sql(f"SELECT count(*) FROM pg_stat_activity WHERE {ours}")


@contextmanager
def ours(model_url, *, users=USERS, cores=(SERVING,), **options):
    """Our site, with `users` who are logged in. Inside, the ORM is on its database."""
    with scratch() as directory, ExitStack() as stack:
        with on_core(*cores):
            site = stack.enter_context(Ours(directory, model_url=model_url, **options))
        stack.enter_context(site.attached())
        site.log_users_in(users)
        connection.close()
        try:
            yield site
        finally:
            for name, log in site.logs().items():
                if name.startswith(("web", "worker")) and log.strip():
                    print(f"The {name} process logged {len(log.splitlines())} lines, which end:\n{log[-2000:]}")


def peer_environment(name, venvs):
    """A peer's own virtual environment, made if it is not there."""
    venv = venvs / name
    if not venv.exists():
        print(f"Installing {name} into {venv}", flush=True)
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    install = [venv / "bin/python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--requirement"]
    subprocess.run([*install, PEERS / name / "requirements.txt"], check=True)
    return clean_environment() | {"PATH": f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}"}


@contextmanager
def peer(name, model_url, venvs):
    """Gives a peer's URL and its processes' ids."""
    env, port, pids = peer_environment(name, venvs.resolve()), free_port(), []
    with scratch() as directory, ExitStack() as stack:
        env |= {"OPENAI_BASE_URL": model_url, "TMPDIR": str(directory)}
        with on_core(SERVING):
            if name.endswith("_pg"):
                postgres = stack.enter_context(Postgres(directory))
                make_durable(postgres)
                env["DATABASE_URL"] = postgres.url
                pids.append(postgres.pid)
            command = ["bash", PEERS / name / "serve.sh", port]
            pids.append(stack.enter_context(Server(command, directory / "peer.log", port, env=env)).pid)
        yield f"http://127.0.0.1:{port}", pids
