"""docs/reference.md names all that the code offers. Each kind is read from the code, and sought in its section."""

import ast
import inspect
import re
from importlib import import_module
from pathlib import Path
from typing import get_args

import pytest
from django.core.management import get_commands

from agentenkit import Agent, Network, Policy, RunContext, conf, errors, signals
from agentenkit.agui import RemoteAgent
from agentenkit.checks.settings import check_deployment
from agentenkit.definitions.agents import RunOptions
from agentenkit.definitions.tools import Options
from agentenkit.llm.types import FailureCode
from agentenkit.models import Event, Message, Step
from tests.docs.blocks import DOCS
from tests.support.sites import ROOT

APP = ROOT / "agentenkit"
TEMPLATES = APP / "templates/agentenkit"


def found_in(files, pattern):
    return {name for file in APP.glob(files) for name in re.findall(pattern, file.read_text())}


def public(*classes):
    return {name for each in classes for name in [*vars(each), *inspect.get_annotations(each)] if name[0] != "_"}


def fields_and_choices(model):
    fields = model._meta.fields
    return {field.name for field in fields} | {value for field in fields for value, _ in field.choices or () if value}


def exports():
    packages = ["", ".testing", ".memory", ".mcp", ".agui", ".admin"]
    return {name for package in packages for name in import_module(f"agentenkit{package}").__all__}


def tags():
    libraries = [import_module(f"agentenkit.templatetags.{file.stem}") for file in APP.glob("templatetags/[!_]*.py")]
    return {name for module in libraries for name in [*module.register.tags, *module.register.filters]} | {
        module.__name__.rpartition(".")[2] for module in libraries
    }


def deployment_warnings():
    """They are numbered by their place in a list."""
    nodes = ast.walk(ast.parse(inspect.getsource(check_deployment)))
    findings = max((node.elts for node in nodes if isinstance(node, ast.List)), key=len)
    return {f"W{number:03}" for number, _ in enumerate(findings, 1)}


KINDS = {
    "exports": ("Names", exports),
    "policy": ("Names", lambda: public(Policy)),
    "remote agent": ("Names", lambda: public(RemoteAgent) - public(Agent)),
    "agent": ("Agent", lambda: public(Agent, Network, RunContext) | set(RunOptions.__annotations__)),
    "message": ("Message fields", lambda: fields_and_choices(Message)),
    "step": ("Step fields", lambda: fields_and_choices(Step)),
    "tool": ("Tool options", lambda: set(Options.__annotations__)),
    "settings": ("Settings", lambda: {key.upper() for s in conf.Section.__subclasses__() for key in s.model_fields}),
    "commands": ("Commands", lambda: {name for name, app in get_commands().items() if app == "agentenkit"}),
    "tags": ("Templates", tags),
    "record": ("Events", lambda: set(Event.Type.values)),
    "stream": ("Events", lambda: found_in("api/renderer.py", r'"([A-Z_]{4,})"')),
    "dom": ("Events", lambda: {f"agentenkit:{name}" for name in found_in("static/**/*.js", r'\.emit\("(\w+)"')}),
    "signals": ("Events", lambda: public(signals) - {"Signal", "run_queued", "delivery_added"}),
    "audit actions": ("Audit actions", lambda: found_in("**/*.py", r'\baudit\("(\w+)"')),
    "reasons": ("Refusals", lambda: found_in("**/*.py", r'reason="(\w+)"') | set(errors.HTTP_STATUS)),
    "errors": (
        "Run errors",
        lambda: found_in("**/*.py", r'(?:\bFailure\(|\b_failure\(|fail\(change, run, )\s*"(\w+)"'),
    ),
    "remote errors": ("Run errors", lambda: found_in("agui/**/*.py", r'"(remote_\w+)": _')),
    "model errors": ("Run errors", lambda: {f"model_{code}" for code in get_args(FailureCode)}),
    "checks": ("System checks", lambda: found_in("checks/*.py", r"agentenkit\.([EW]\d+)") | deployment_warnings()),
    "agent checks": ("System checks", lambda: {f"E{n}" for n in found_in("checks/agents.py", r"yield \(?\s*(\d+),")}),
}


def section(title):
    return (DOCS / "reference.md").read_text().partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def names_in(text):
    return {span.partition("(")[0] for span in re.findall(r"`([^`]+)`", text)}


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_is_missing(kind):
    title, read = KINDS[kind]
    assert (names := read())
    assert sorted(names - names_in(section(title))) == []


def test_it_lists_exactly_the_templates():
    rows = re.findall(r"^\| (?:`(\w+)/` )?\| (`\w+\.\w+`.*?) \|", section("Templates"), re.MULTILINE)
    listed = {Path(folder, name) for folder, names in rows for name in names_in(names)}
    assert listed == {file.relative_to(TEMPLATES) for file in TEMPLATES.rglob("*.*")}
