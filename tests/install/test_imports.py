"""Each process loads only the large libraries that it uses."""

import re
import subprocess
import sys

import pytest

from tests.install.projects import QUICKSTART, Project
from tests.support.sites import ROOT, clean_environment

WEB = """
import agentenkit.asgi
from django.urls import get_resolver

get_resolver().url_patterns
"""
WORKER = """
import celery.worker, django
from django.core.management import call_command

django.setup()
import agentenkit.worker.app

agentenkit.worker.app.site_id = lambda: "site"
celery.worker.WorkController.start = lambda self: None
try:
    call_command("agentenkit_worker", skip_checks=False)
except SystemExit:
    pass
"""


@pytest.mark.parametrize(
    ("code", "used", "unused"),
    [
        (WEB, {"channels"}, {"pydantic_ai", "openai", "anthropic", "genai_prices", "aiohttp", "httpx2", "mcp"}),
        (WORKER, {"openai"}, {"anthropic", "google", "mcp", "twisted", "autobahn", "ag_ui", "prompt_toolkit"}),
    ],
    ids=["web", "worker"],
)
def test_a_process_loads_no_library_that_it_does_not_use(code, used, unused):
    # Nothing connects to the broker.
    env = {"DJANGO_SETTINGS_MODULE": "tests.benchmarks.host.settings", "TEST_REDIS_URL": "redis://127.0.0.1:9"}
    code = f"import sys\n{code}\nprint(*sys.modules, file=sys.__stdout__)"
    env["TEST_DATABASE_URL"] = "postgres://postgres@127.0.0.1:9/none"
    env = clean_environment() | env
    done = subprocess.run([sys.executable, "-c", code], env=env, cwd=ROOT, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    assert set(done.stdout.decode().split()) & (used | unused) == used


def modules_after_setup(project):
    code = "import sys, django; django.setup(); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code], env=project.env, cwd=project.directory, capture_output=True, check=True
    )
    return set(done.stdout.decode().split())


@pytest.mark.parametrize("host", ["", "from celery import Celery\napp = Celery('mysite')\n"], ids=["plain", "celery"])
def test_setup_imports_fewer_than_250_more_modules_and_every_receiver(tmp_path, host):
    with Project(tmp_path, packages=ROOT) as project:
        project.add("mysite/__init__.py", host)
        without = modules_after_setup(project)
        project.follow(QUICKSTART)
        # Daphne's app imports Twisted, and production leaves it out.
        project.add("mysite/settings.py", 'INSTALLED_APPS.remove("daphne")\n')
        added = modules_after_setup(project) - without
    print(len(added), sorted(added))
    assert "mysite.agents" in added
    assert len(added) < 250
    # A receiver in a module that is imported later would miss signals.
    receivers = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for path in (ROOT / "agentenkit").rglob("*.py")
        if "contrib" not in path.parts and re.search(r"^@receiver\((?!setting_changed)", path.read_text(), re.MULTILINE)
    }
    assert receivers <= added
