"""A real site in child processes, with a database and services of its own."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from django.conf import settings as django_settings
from django.test import override_settings

from tests.support.databases import TEST_DB, orm_on
from tests.support.forks import Fork, run_module
from tests.support.processes import Process, Server, free_port
from tests.support.services import Postgres, Redis
from tests.support.users import HttpSession

ROOT = Path(__file__).parents[2]
DEFAULT_MODE = "production" if TEST_DB == "postgres" else "embedded"
# What this process's environment may hold that would change a site, or send it to real services.
PROVIDERS = ("OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_")
FOREIGN = ("DATABASE_URL", "REDIS_URL", "SECRET_KEY", "ALLOWED_HOSTS", "CELERY_", "DEMO_", "DJANGO_", *PROVIDERS)

SETTINGS = """\
from {base} import *

AGENTENKIT = {{**AGENTENKIT, **{agentenkit!r}}}
WSGI_APPLICATION = "tests.wsgi.application"
LOGGING = {{
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {{"log": {{"class": "logging.StreamHandler"}}}},
    "root": {{"handlers": ["log"], "level": "INFO"}},
}}
globals().update({settings!r})
"""


def clean_environment():
    return {name: value for name, value in os.environ.items() if not name.startswith(FOREIGN)}


class Worker(Process):
    def is_ready(self):
        return " ready." in self.log


class Site:
    """
    Modes: "embedded" is Daphne on SQLite; "wsgi" is Django's WSGI server on SQLite; "production" is Daphne and
    `workers` workers on PostgreSQL and Redis. `agentenkit` and `settings` hold overrides, as plain literals.
    """

    settings_module = "tests.settings"
    asgi = "tests.asgi:application"
    running = []  # whose logs a failing test shows

    def __init__(
        self,
        directory,
        *,
        model_url,
        mode=DEFAULT_MODE,
        workers=1,
        settings_module=None,
        asgi=None,
        agentenkit=None,
        settings=None,
        env=None,
    ):
        assert mode in ("embedded", "production", "wsgi")
        self.directory, self.model_url, self.mode, self.asgi = directory, model_url, mode, asgi or self.asgi
        self.agentenkit, self.extra_env = agentenkit or {}, env or {}
        self.worker_count = workers if mode == "production" else 0
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.ws_url = f"ws://127.0.0.1:{self.port}"
        self.postgres = self.redis = self.web = None
        self.workers = []
        self._cleanup = ExitStack()
        self._log_marks = {}
        base = settings_module or self.settings_module
        self.schema = (type(self), base, mode == "production", repr((settings or {}).get("INSTALLED_APPS")))
        text = SETTINGS.format(base=base, agentenkit=self.agentenkit, settings=settings or {})
        (directory / "site_settings.py").write_text(text)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def start(self):
        self.running.append(self)
        self._cleanup.callback(self.running.remove, self)
        if self.mode == "production":
            self.postgres = self._cleanup.enter_context(Postgres(self.directory))
            self.redis = self._cleanup.enter_context(Redis(self.directory))
        self.make_database()
        self.start_processes()
        # An embedded worker starts with the first request.
        with HttpSession(self.url) as http:
            http.get("/admin/login/")

    def make_database(self):
        self.prepare_database()

    def prepare_database(self):
        self.manage("migrate", "--skip-checks")

    def start_processes(self):
        if self.mode == "wsgi":
            command = ["django", "runserver", "--noasgi", "--noreload", f"127.0.0.1:{self.port}"]
        else:
            command = ["daphne", "-b", "127.0.0.1", "-p", self.port, self.asgi]
        self.web = self.spawn(Server, "web", command, port=self.port)
        for _ in range(self.worker_count):
            self.start_worker(wait=False)
        for process in [self.web, *self.workers]:
            process.wait_until_ready()

    def start_worker(self, *arguments, command=("django", "agentenkit_worker"), env=None, wait=True):
        """One more worker: `python -m <command> <arguments>`."""
        worker = self.spawn(Worker, f"worker-{len(self.workers)}", [*command, *arguments], env=env)
        self.workers.append(worker)
        return worker.wait_until_ready() if wait else worker

    def spawn(self, kind, name, command, *, env=None, **options):
        """Start `python -m <command>` with the site's settings. It ends with the site."""
        log_path = self.directory / f"{name}.log"
        process = kind([sys.executable, "-m", *command], log_path, cwd=ROOT, env=self.env | (env or {}), **options)
        self._cleanup.callback(process.close)
        return process.start(wait=False)

    def manage(self, *arguments):
        """Run a management command to its end, and return what it printed."""
        command = [sys.executable, "-m", "django", *arguments]
        done = subprocess.run(command, cwd=ROOT, env=self.env, capture_output=True, text=True, timeout=300, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    @property
    def database_url(self):
        return self.postgres.url if self.postgres else f"sqlite:///{self.directory}/db.sqlite3"

    @property
    def env(self):
        return {
            **clean_environment(),
            "DJANGO_SETTINGS_MODULE": "site_settings",
            "PYTHONPATH": os.pathsep.join([str(self.directory), str(ROOT)]),
            "PYTHONUNBUFFERED": "1",
            **self.service_env(),
            **self.extra_env,
        }

    def service_env(self):
        return {
            "TEST_DATABASE_URL": self.database_url,
            "TEST_REDIS_URL": self.redis.url if self.redis else "",
            "TEST_MODEL_URL": self.model_url,
            "TEST_MEDIA_ROOT": str(self.directory / "media"),
        }

    @contextmanager
    def attached(self):
        """Inside, this process's ORM, storage and AGENTENKIT setting are the site's."""
        overrides = {
            "AGENTENKIT": {**django_settings.AGENTENKIT, **self.agentenkit},
            "MEDIA_ROOT": self.directory / "media",
        }
        self._log_marks = {path: path.stat().st_size for path in self.directory.glob("*.log")}
        with orm_on(self.database_url), override_settings(**overrides):
            yield self

    def http(self, user=None):
        return self._cleanup.enter_context(HttpSession(self.url, user))

    def logs(self):
        """What each process has written since the test attached, by name."""
        return {
            path.stem: path.read_bytes()[self._log_marks.get(path, 0) :].decode(errors="replace")
            for path in sorted(self.directory.glob("*.log"))
        }


class Forked:
    def start(self, *, wait=True):
        self.log_path.touch()
        self.log_start = self.log_path.stat().st_size
        self.popen = Fork(target=run_module, args=(self.command[2:], self.log_path, self.options["env"]))
        self.popen.start()
        return self.wait_until_ready() if wait else self


class ForkedWorker(Forked, Worker):
    pass


class ForkedServer(Forked, Server):
    pass


class ForkingSite(Site):
    """Its web process and workers start in a third of the time. A host's own `celery` command is left as it is."""

    databases = {}  # As they were just after migrating, by schema.

    def make_database(self):
        file = self.directory / "db.sqlite3"
        if self.schema not in self.databases:
            self.prepare_database()
            self.databases[self.schema] = self.postgres.dump() if self.postgres else file.read_bytes()
        elif self.postgres:
            self.postgres.restore(self.databases[self.schema])
        else:
            file.write_bytes(self.databases[self.schema])

    def spawn(self, kind, name, command, **options):
        forked = {Worker: ForkedWorker, Server: ForkedServer}.get(kind, kind)
        return super().spawn(kind if command[0] == "celery" else forked, name, command, **options)
