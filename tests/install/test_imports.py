"""Each process loads only the large libraries that it uses."""

import subprocess
import sys

import pytest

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
