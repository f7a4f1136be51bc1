"""A stranger's project outside the checkout, which knows nothing of the tests' settings."""

import subprocess
import sys
from contextlib import ExitStack
from importlib.util import find_spec

from django.core.management import call_command

from tests.docs.blocks import DOCS, blocks
from tests.support.processes import Server, free_port, missing
from tests.support.sites import clean_environment
from tests.support.users import PASSWORD

QUICKSTART = DOCS / "quickstart.md"
# The one thing that the tests change in the quick start. The mock speaks Chat Completions.
REAL_MODEL, MOCK_MODEL = "anthropic:claude-sonnet-4-6", "openai-chat:mock"
MOCK_KEY = "sk-not-for-printing"


class Project(ExitStack):
    """`packages` is a folder that agentenkit was installed into. Without it, the checkout's is used."""

    def __init__(self, directory, *, packages="", model_url=""):
        super().__init__()
        self.directory = directory
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = clean_environment() | {
            "DJANGO_SETTINGS_MODULE": "mysite.settings",
            "DJANGO_SUPERUSER_PASSWORD": PASSWORD,
            "OPENAI_API_KEY": MOCK_KEY,
            "OPENAI_BASE_URL": model_url,
            "PYTHONPATH": str(packages),
            "PYTHONUNBUFFERED": "1",
        }
        self.create()
        # pytest shows it if the test fails.
        self.callback(lambda: print(self.logs()))

    def create(self):
        call_command("startproject", "mysite", str(self.directory))

    def add(self, name, text):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write(text)

    def follow(self, page):
        """Add each block that names a file to the end of that file. Returns the lines of code that this added."""
        found = [block for block in blocks(page) + blocks(page, "html") if block.file]
        for block in found:
            self.add(block.file, block.code.replace(REAL_MODEL, MOCK_MODEL))
        return [line for block in found for line in block.code.splitlines()[1:] if line.strip()]

    def manage(self, *arguments, status=0, env=None):
        """Run a management command to its end, and return all that it printed."""
        done = subprocess.run(
            [sys.executable, "manage.py", *arguments],
            cwd=self.directory,
            env=self.env | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
            check=False,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    def shell(self, code):
        return self.manage("shell", "--verbosity=0", "--command", code).strip()

    def spawn(self, kind, name, *command, **options):
        """Start `python <command>`. It ends with the project."""
        log = self.directory / f"{name}.log"
        process = kind([sys.executable, *command], log, cwd=self.directory, env=self.env, **options)
        self.callback(process.close)
        return process.start(wait=False)

    def daphne(self, application, *options):
        return self.spawn(Server, "web", "-m", "daphne", "-p", self.port, *options, application, port=self.port)

    def logs(self):
        return "\n".join(f"--- {log.name}\n{log.read_text()}" for log in sorted(self.directory.glob("*.log")))


def require(*packages):
    for package in packages:
        if not find_spec(package):
            missing(package, "run `make setup`")


def log_in(page, name):
    """Through the admin's form, to which the page was sent."""
    page.locator("[name=username]").fill(name)
    page.locator("[name=password]").fill(PASSWORD)
    page.get_by_role("button", name="Log in").click()
