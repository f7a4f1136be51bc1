"""A contrib app imports from the core only what the table of names in docs/reference.md lists."""

import ast
import re

import pytest

from tests.docs.blocks import DOCS
from tests.support.sites import ROOT

APPS = sorted(file.parent for file in ROOT.glob("agentenkit/contrib/*/__init__.py"))


def documented():
    table = (DOCS / "reference.md").read_text().partition("## Names")[2].partition("| to mount")[0]
    names, module = set(), ""
    for first, listed in re.findall(r"^\| (?:`([\w.]+)` )?\| (.*?) \|", table, re.MULTILINE):
        module = first or module
        names |= {module, *(f"{module}.{name}" for name in re.findall(r"`(\w+)", listed))}
    return names


def imported(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{each.name}" for each in node.names)


@pytest.mark.parametrize("app", APPS, ids=lambda app: app.name)
def test_it_imports_only_documented_names(app):
    names = {name for file in app.rglob("*.py") for name in imported(file)}
    of_others = {name for name in names if re.match(rf"agentenkit\.(?!contrib\.{app.name}\b)", name)}
    assert of_others
    assert sorted(of_others - documented()) == []
