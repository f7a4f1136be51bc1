"""In a project made by `startproject`, with a replica and two more databases."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.once
ROOT = Path(__file__).parents[2]

SETTINGS = """
INSTALLED_APPS = ["daphne", *INSTALLED_APPS, "django_htmx", "agentenkit", "mysite"]
ASGI_APPLICATION = "agentenkit.asgi.application"
AGENTENKIT = {"MODELS": {"default": "python:mysite.agents.model"}, "RETRY_SECONDS": 0.01}
LOGIN_URL = "admin:login"
MEDIA_ROOT = BASE_DIR / "media"
ALLOWED_HOSTS = ["*"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
for alias in ("replica", "warehouse", "billing"):
    DATABASES[alias] = {**DATABASES["default"], "NAME": BASE_DIR / f"{alias}.sqlite3"}
DATABASE_ROUTERS = ["mysite.routers.Warehouse", "mysite.routers.Billing", "mysite.routers.Replica"]
"""
ROUTERS = """
class Warehouse:
    '''Read only, so it has no opinion on writes.'''
    def db_for_read(self, model, **hints):
        return "warehouse" if model.__name__ == "Sale" else None

class Billing:
    def db_for_read(self, model, **hints):
        return "billing" if model.__name__ == "Account" else None
    db_for_write = db_for_read

class Replica:
    def db_for_read(self, model, **hints):
        return "replica"
    def db_for_write(self, model, **hints):
        return "default"
    def allow_relation(self, *args, **hints):
        return True
"""
MODELS = """
from django.db import models

class Sale(models.Model):
    class Meta:
        managed = False

class Account(models.Model):
    value = models.IntegerField()
"""
AGENTS = """
from django.db import OperationalError
from agentenkit import Agent, RunContext, tool
from agentenkit.testing import FunctionModel, call
from mysite.models import Account, Sale

def answer(request):
    last = request.turns[-1]
    return last.parts[0].text if last.role == "tool" else call(last.parts[0].text)

model, faults = FunctionModel(answer), [OperationalError("database is locked")]

@tool
def sales():
    return Sale.objects.count()

@tool(atomic=True, approval=True)
def rename(ctx: RunContext, first_name: str = "Sam"):
    ctx.user.first_name = first_name
    ctx.user.save()
    return "Changed."

@tool(atomic=True)
def credit(ctx: RunContext):
    ctx.subject.value += 10
    ctx.subject.save()
    if faults:
        raise faults.pop()

class Assistant(Agent):
    name, access, tools = "assistant", "users", [sales, rename]

class Banker(Agent):
    name, access, tools, subject_model = "banker", "users", [credit], Account
"""
PRELUDE = """
from django.db import connections
from mysite.agents import *
def create(model, alias):
    with connections[alias].schema_editor() as editor:
        editor.create_model(model)
"""


@pytest.fixture(scope="module")
def manage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    env = {name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"}

    def python(*arguments):
        options = {"cwd": folder, "env": env | {"PYTHONPATH": str(ROOT)}, "capture_output": True, "text": True}
        return subprocess.run([sys.executable, *arguments], check=False, timeout=120, **options)

    python("-m", "django", "startproject", "mysite", ".")
    urls = '\nfrom django.urls import include\nurlpatterns += [path("chat/", include("agentenkit.urls"))]\n'
    files = {"settings": SETTINGS, "routers": ROUTERS, "models": MODELS, "agents": AGENTS, "urls": urls}
    for name, text in files.items():
        with (folder / "mysite" / f"{name}.py").open("a") as file:
            file.write(text)
    migrated = python("manage.py", "migrate", "--skip-checks")
    assert migrated.returncode == 0, migrated.stderr
    return lambda *arguments: python("manage.py", *arguments)


def test_a_tool_still_reads_a_read_only_database(manage):
    code = "create(Sale, 'warehouse'); print(Sale.objects.count(), Assistant.run('sales').text)"
    done = manage("shell", "-v0", "-c", PRELUDE + code)
    assert done.stdout.strip() == "0 0", done.stderr[-300:]


def test_an_atomic_tool_cannot_write_to_a_subject_in_another_database(manage):
    code = """
create(Account, 'billing')
run = Banker.run('credit', subject=Account.objects.create(value=100))
print(Account.objects.get().value, run.calls.get().status)"""
    done = manage("shell", "-v0", "-c", PRELUDE + code)
    assert done.stdout.strip() == "100 failed", done.stderr[-300:]
    assert "only to the default database" in done.stderr
